package main

import (
	"context"
	"sort"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// An inbox holds what a consumer has received, in order of arrival.
type inbox struct {
	mutex    sync.Mutex
	received []*primitive.MessageExt
	arrivals []time.Time
}

func (in *inbox) receive(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.received = append(in.received, batch...)
	for range batch {
		in.arrivals = append(in.arrivals, time.Now())
	}
	return consumer.ConsumeSuccess, nil
}

func (in *inbox) arrival(index int) time.Time {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.arrivals[index]
}

// checkNotBefore compares whole milliseconds, as brokers keep them.
func (in *inbox) checkNotBefore(index int, due time.Time) {
	if early := due.UnixMilli() - in.arrival(index).UnixMilli(); early > 0 {
		failf("%s came %d ms early", in.bodies()[index], early)
	}
}

func (in *inbox) messages() []*primitive.MessageExt {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.received
}

func (in *inbox) bodies() (bodies []string) {
	for _, message := range in.messages() {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func (in *inbox) await(count int) []*primitive.MessageExt {
	if !within(patience, func() bool { return len(in.messages()) >= count }) {
		failf("waited %v in vain for %d messages; got %d", patience, count, len(in.messages()))
	}
	return in.messages()
}

// awaitBodies waits for these bodies, whatever else arrives.
func (in *inbox) awaitBodies(limit time.Duration, wanted []string) {
	if !within(limit, func() bool { return len(among(wanted, in.bodies())) == len(wanted) }) {
		failf("waited %v in vain for %v; got %v", limit, wanted, in.bodies())
	}
}

// expect waits for these bodies, and checks that each came once and that nothing else did.
func (in *inbox) expect(wanted []string) {
	in.awaitBodies(patience, wanted)
	equal("bodies", sorted(wanted), sorted(in.bodies()))
}

// among returns those of the wanted that were received.
func among(wanted, received []string) (found []string) {
	set := map[string]bool{}
	for _, body := range received {
		set[body] = true
	}
	for _, body := range wanted {
		if set[body] {
			found = append(found, body)
		}
	}
	return found
}

func sorted(bodies []string) []string {
	bodies = append([]string(nil), bodies...)
	sort.Strings(bodies)
	return bodies
}
