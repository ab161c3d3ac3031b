package main

import (
	"context"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Delay levels 3 and 4, the first two retries, must be 1 second each.

func retry(c *clients) {
	attempts := c.startFailing(1, consumer.ConsumeRetryLater)
	id := c.send(c.message("flaky")).MsgID
	for i, got := range attempts.await(2) {
		equal("topic", c.topic, got.Topic)
		equal("body", "flaky", string(got.Body))
		equal("unique key", id, got.MsgId)
		equal("reconsume times", int32(i), got.ReconsumeTimes)
	}
	attempts.checkNotBefore(1, attempts.arrival(0).Add(time.Second))
}

func deadLetter(c *clients) {
	checkDeadLetter(c, 3, c.startFailing(100, consumer.ConsumeRetryLater, consumer.WithMaxReconsumeTimes(2)))
}

// This client gives up one attempt later than Java does when it consumes in order.
func orderlyDeadLetter(c *clients) {
	options := append([]consumer.Option{consumer.WithMaxReconsumeTimes(2)}, orderly...)
	checkDeadLetter(c, 4, c.startFailing(100, consumer.SuspendCurrentQueueAMoment, options...))
}

func checkDeadLetter(c *clients, count int, attempts *inbox) {
	message := c.message("poison").WithTag("bad").WithKeys([]string{"order-7"})
	c.send(message)
	deadLetters := "%DLQ%" + c.group
	attempts.await(count)
	until(patience, deadLetters, func() bool { return len(c.routedQueues(deadLetters)) == 1 })
	in := c.read(deadLetters)
	in.expect([]string{"poison"})
	equal("attempts", count, len(attempts.messages()))

	dead := in.messages()[0]
	equal("keys", message.GetKeys(), dead.GetKeys())
	equal("tag", "bad", dead.GetTags())
	equal("original topic", c.topic, dead.GetProperty(primitive.PropertyRetryTopic))
	if wait := time.UnixMilli(dead.StoreTimestamp).Sub(attempts.arrival(count - 1)); wait > 5*time.Second {
		failf("the dead letter was stored %v after the last attempt", wait)
	}
}

// startFailing starts a consumer whose first attempts fail. A group's first member makes its
// retry topic but takes 30 seconds to notice it, so this is the second member.
func (c *clients) startFailing(failures int, result consumer.ConsumeResult, options ...consumer.Option) *inbox {
	c.createTopic(1)
	first := c.pushConsumer()
	c.subscribe(first, everything)
	until(patience, "the retry topic", func() bool { return len(c.routedQueues("%RETRY%"+c.group)) == 1 })
	must(first.Shutdown())

	attempts := &inbox{}
	second := c.pushConsumer(options...)
	must(second.Subscribe(c.topic, everything,
		func(call context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			if inOrder, ok := primitive.GetOrderlyCtx(call); ok {
				inOrder.SuspendCurrentQueueTimeMillis = 100
			}
			if success, err := attempts.receive(call, batch...); len(attempts.messages()) > failures {
				return success, err
			}
			return result, nil
		}))
	must(second.Start())
	return attempts
}
