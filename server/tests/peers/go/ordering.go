package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var orderly = []consumer.Option{consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second)}

func globalOrder(c *clients) {
	c.createTopic(1)
	sent := numbered(100)
	for _, body := range sent {
		c.send(c.message(body))
	}
	in := c.consume(orderly...)
	in.await(len(sent))
	equal("order", sent, in.bodies())
}

// Each key's messages keep their order while the queues pass from one member to another.
func partitionedOrder(c *clients) {
	const keys = 6
	c.createTopic(4)
	byKey := c.startProducer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	var sent []string
	sendForEachKey := func() {
		for i := 0; i < 5*keys; i++ {
			key := fmt.Sprint(i % keys)
			body := fmt.Sprint(key, ":", len(sent))
			stored(byKey.SendSync(ctx, c.message(body).WithShardingKey(key)))
			sent = append(sent, body)
		}
	}

	sendForEachKey()
	first, second := c.pushConsumer(orderly...), c.pushConsumer(orderly...)
	in := c.subscribe(first, everything)
	in.awaitBodies(patience, sent)
	must(first.Shutdown())
	sendForEachKey()
	must(second.Subscribe(c.topic, everything, in.receive))
	must(second.Start())
	sendForEachKey()
	// Less than a lock lives, so the first member's locks must have been released.
	in.awaitBodies(patience, sent)

	// A hand-over may repeat messages.
	byFirstArrival := func(bodies []string) map[string][]string {
		lists, seen := map[string][]string{}, map[string]bool{}
		for _, body := range bodies {
			if key, _, _ := strings.Cut(body, ":"); !seen[body] {
				lists[key], seen[body] = append(lists[key], body), true
			}
		}
		return lists
	}
	equal("order", byFirstArrival(sent), byFirstArrival(in.bodies()))
}
