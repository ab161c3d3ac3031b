package main

import (
	"fmt"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// Told to start at the end, as it is by default, a new group still reads a young topic whole.
func push(c *clients) {
	queues := c.createTopic(4)
	var bodies []string
	// More than one pull returns.
	for _, label := range numbered(40) {
		bodies = append(bodies, c.sendRound(queues, label)...)
	}
	in := c.consume(consumer.WithConsumeFromWhere(consumer.ConsumeFromLastOffset))
	in.expect(bodies)
	next := map[int]int64{}
	for _, got := range in.messages() {
		equal("queue offset", next[got.Queue.QueueId], got.QueueOffset)
		next[got.Queue.QueueId]++
	}
}

func tags(c *clients) {
	c.createTopic(1)
	tagged := func(tag string) *primitive.Message { return c.message(tag).WithTag(tag) }
	c.send(c.message("untagged"))
	// "Aa" and "BB" have the same hash.
	for _, tag := range []string{"red", "green", "Aa", "BB"} {
		c.send(tagged(tag))
	}
	// More unwanted messages than one pull looks at.
	var unwanted []*primitive.Message
	for i := 0; i < 1000; i++ {
		unwanted = append(unwanted, tagged("green"))
	}
	c.send(unwanted...)
	c.send(tagged("blue"))

	in := c.subscribe(c.pushConsumer(), byTags("red || Aa||blue"))
	in.expect([]string{"red", "Aa", "blue"})
	c.send(tagged("green"))
	c.send(tagged("red"))
	equal("the next match", "red", string(in.await(4)[3].Body))
}

// The broker holds an idle pull for 20 seconds, so a message that comes sooner has woken it.
func longPoll(c *clients) {
	queues := c.createTopic(4)
	in := c.consume()
	in.expect(c.sendRound(queues, "first"))
	// Waking pulls only at a periodic check would not get through this many in time.
	round := 0
	until(promptly, "20 messages, one after the other", func() bool {
		in.awaitBodies(promptly, c.sendRound(queues[round%4:][:1], fmt.Sprint("m", round)))
		round++
		return round == 20
	})
}

func broadcast(c *clients) {
	queues := c.createTopic(4)
	bodies := c.sendRound(queues, "before")
	one := c.consume(consumer.WithConsumerModel(consumer.BroadCasting))
	other := c.consume(consumer.WithConsumerModel(consumer.BroadCasting))
	bodies = append(bodies, c.sendRound(queues, "after")...)
	one.expect(bodies)
	other.expect(bodies)
}

func resume(c *clients) {
	queues := c.createTopic(4)
	first := c.pushConsumer()
	early := c.sendRound(queues, "early")
	in := c.subscribe(first, everything)
	in.expect(early)
	// The client does not wait for its listener when it leaves, so the last messages may come again.
	in.awaitBodies(patience, c.sendRound(queues, "last"))
	must(first.Shutdown())

	late := c.sendRound(queues, "late")
	second := c.consume()
	second.awaitBodies(patience, late)
	equal("messages that came again", nil, among(early, second.bodies()))
	c.consume(consumer.WithGroupName(c.group+"-other")).awaitBodies(patience, append(early, late...))
}

// Left alone, the client rebalances every 20 seconds, so it is in time only if the broker tells
// it of each change. It leaves without a word, by closing its connection.
func share(c *clients) {
	queues := c.createTopic(4)
	sent := c.sendRound(queues, "alone")
	stays := c.consume()
	stays.awaitBodies(patience, sent)

	member := c.pushConsumer()
	leaves := c.subscribe(member, everything)
	until(promptly, "the members to take two queues each", func() bool {
		round := c.sendRound(queues, fmt.Sprint("shared", len(sent)))
		sent = append(sent, round...)
		until(patience, "every message to be consumed", func() bool {
			return len(among(sent, append(stays.bodies(), leaves.bodies()...))) == len(sent)
		})
		return len(among(round, stays.bodies())) == 2 && len(among(round, leaves.bodies())) == 2
	})

	must(member.Shutdown())
	stays.awaitBodies(promptly, c.sendRound(queues, "left"))
}
