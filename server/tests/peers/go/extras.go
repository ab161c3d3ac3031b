package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// The broker must have two levels: 1 and 3 seconds. A level beyond the last means the last.
func delayLevels(c *clients) {
	queues := c.createTopic(4)
	in := c.consume()
	in.expect(c.sendRound(queues, "ready"))

	start := time.Now()
	delays := map[string]time.Duration{}
	for level, seconds := range map[int]time.Duration{1: 1, 2: 3, 9: 3} {
		message := c.message(fmt.Sprint("level ", level)).WithDelayTimeLevel(level)
		message.Queue = queues[3]
		c.send(message)
		delays[string(message.Body)] = seconds * time.Second
	}
	for i, got := range in.await(7)[4:] {
		in.checkNotBefore(4+i, start.Add(delays[string(got.Body)]))
		equal("topic", c.topic, got.Topic)
		equal("queue", 3, got.Queue.QueueId)
	}
	equal("bodies", []string{"level 1", "level 2", "level 9"}, sorted(in.bodies()[4:]))
}

// The expression reaches the broker only in heartbeats: this client's pulls claim a tag filter.
func sql(c *clients) {
	c.createTopic(1)
	for _, body := range []string{"book 9", "book 10", "cup 15", "pen 21", "pen cheap", "pen 20"} {
		tag, price, _ := strings.Cut(body, " ")
		message := c.message(body).WithTag(tag)
		message.WithProperty("price", price)
		c.send(message)
	}
	selector := consumer.MessageSelector{Type: consumer.SQL92, Expression: "TAGS IN ('book', 'pen') AND price BETWEEN 10 AND 20"}
	c.subscribe(c.pushConsumer(), selector).expect([]string{"book 10", "pen 20"})
}

func requestReply(c *clients) {
	c.createTopic(1)
	// The broker finds the asker by its heartbeat. A consumer sends one as it starts, and speaks
	// for the producer too if they share an instance.
	instance := c.instance()
	asker := c.startProducer(producer.WithInstanceName(instance))
	requests := c.consume(consumer.WithInstance(instance))
	var reply *primitive.Message
	answered := make(chan error)
	go func() {
		var err error
		reply, err = asker.Request(ctx, patience, c.message("ping"))
		answered <- err
	}()

	answer, err := consumer.CreateReplyMessage(requests.await(1)[0], nil)
	must(err)
	// The client would take a body given above for properties.
	answer.Body = []byte("pong")
	c.send(answer)
	must(<-answered)
	equal("reply", "pong", string(reply.Body))
}

func trace(c *clients) {
	c.createTopic(1)
	config := &primitive.TraceConfig{GroupName: c.group + "-trace", Resolver: c.resolver()}
	id := stored(c.startProducer(producer.WithTrace(config)).SendSync(ctx, c.message("traced"))).MsgID
	c.consume(consumer.WithTrace(config)).expect([]string{"traced"})

	// A trace message holds records that end in U+0002, with fields that end in U+0001.
	traces := c.read("RMQ_SYS_TRACE_TOPIC")
	until(patience, "three steps of "+id, func() bool {
		var steps []string
		for _, record := range strings.Split(strings.Join(traces.bodies(), ""), "\x02") {
			if step, fields, _ := strings.Cut(record, "\x01"); strings.Contains(fields, id) {
				steps = append(steps, step)
			}
		}
		return len(among([]string{"Pub", "SubBefore", "SubAfter"}, steps)) == 3
	})
}

// The same topic and group names, in two namespaces.
func namespaces(c *clients) {
	names := []string{"east", "west"}
	for _, name := range names {
		c.createNamedTopic(name+"%"+c.topic, 1)
		stored(c.startProducer(producer.WithNamespace(name)).SendSync(ctx, c.message(name)))
	}
	for _, name := range names {
		c.consume(consumer.WithNamespace(name)).expect([]string{name})
	}
	equal("queues outside the namespaces", 0, len(c.routedQueues(c.topic)))
}
