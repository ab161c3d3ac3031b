package main

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	clienterrors "github.com/apache/rocketmq-client-go/v2/errors"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var ctx = context.Background()

// clients are one scenario's clients, with a topic and a group that nothing else uses.
type clients struct {
	nameServer string
	topic      string
	group      string
	producer   rocketmq.Producer
	instances  int
}

func newClients(nameServer, scenario string) *clients {
	topic := "go-" + scenario + "-" + strconv.FormatInt(time.Now().UnixMilli(), 36)
	c := &clients{nameServer: nameServer, topic: topic, group: topic + "-group"}
	c.producer = c.startProducer()
	return c
}

// administer makes a new admin client each time, because one never forgets a route it has seen.
func (c *clients) administer(action func(admin.Admin) error) {
	created, err := admin.NewAdmin(admin.WithResolver(c.resolver()))
	must(err)
	must(action(created))
	must(created.Close())
}

func (c *clients) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{c.nameServer})
}

// instance gives a client its own id and connections, as if it were a process of its own.
func (c *clients) instance() string {
	c.instances++
	return fmt.Sprintf("%s-%d", c.topic, c.instances)
}

func (c *clients) producerOptions(more ...producer.Option) []producer.Option {
	name := c.instance()
	return append([]producer.Option{
		producer.WithNsResolver(c.resolver()),
		producer.WithInstanceName(name),
		producer.WithGroupName(name),
		producer.WithQueueSelector(chosenOrNext{producer.NewRoundRobinQueueSelector()}),
		// A retry would hide a refusal.
		producer.WithRetry(0),
	}, more...)
}

func (c *clients) startProducer(options ...producer.Option) rocketmq.Producer {
	started, err := rocketmq.NewProducer(c.producerOptions(options...)...)
	must(err)
	must(started.Start())
	return started
}

// chosenOrNext sends to the message's own queue if it has one.
type chosenOrNext struct{ next producer.QueueSelector }

func (s chosenOrNext) Select(m *primitive.Message, queues []*primitive.MessageQueue, last string) *primitive.MessageQueue {
	if m.Queue != nil {
		return m.Queue
	}
	return s.next.Select(m, queues, last)
}

// pushConsumer is not yet started. It has one goroutine and so sees each queue in order: once
// a queue's last message has come, an earlier one that has not come never will.
func (c *clients) pushConsumer(options ...consumer.Option) rocketmq.PushConsumer {
	created, err := rocketmq.NewPushConsumer(append([]consumer.Option{
		consumer.WithNsResolver(c.resolver()),
		consumer.WithInstance(c.instance()),
		consumer.WithGroupName(c.group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithConsumeGoroutineNums(1),
	}, options...)...)
	must(err)
	return created
}

// subscribe starts a consumer on the scenario's topic.
func (c *clients) subscribe(member rocketmq.PushConsumer, selector consumer.MessageSelector) *inbox {
	in := &inbox{}
	must(member.Subscribe(c.topic, selector, in.receive))
	must(member.Start())
	return in
}

func (c *clients) consume(options ...consumer.Option) *inbox {
	return c.subscribe(c.pushConsumer(options...), everything)
}

// read starts a consumer, of another group, on another topic.
func (c *clients) read(topic string) *inbox {
	in := &inbox{}
	reader := c.pushConsumer(consumer.WithGroupName(c.group + "-reader"))
	must(reader.Subscribe(topic, everything, in.receive))
	must(reader.Start())
	return in
}

var everything = consumer.MessageSelector{}

func byTags(expression string) consumer.MessageSelector {
	return consumer.MessageSelector{Type: consumer.TAG, Expression: expression}
}

func (c *clients) message(body string) *primitive.Message {
	return primitive.NewMessage(c.topic, []byte(body))
}

func (c *clients) send(messages ...*primitive.Message) *primitive.SendResult {
	return stored(c.producer.SendSync(ctx, messages...))
}

func stored(result *primitive.SendResult, err error) *primitive.SendResult {
	must(err)
	equal("send status", primitive.SendOK, result.Status)
	return result
}

// sendRound sends one message to each queue, and returns the bodies.
func (c *clients) sendRound(queues []*primitive.MessageQueue, label string) (bodies []string) {
	for _, queue := range queues {
		message := c.message(fmt.Sprintf("%s@%d", label, queue.QueueId))
		message.Queue = queue
		c.send(message)
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func (c *clients) createTopic(queues int) []*primitive.MessageQueue {
	return c.createNamedTopic(c.topic, queues)
}

func (c *clients) createNamedTopic(name string, queues int) []*primitive.MessageQueue {
	c.administer(func(a admin.Admin) error {
		return a.CreateTopic(ctx, admin.WithTopicCreate(name), admin.WithBrokerAddrCreate(c.brokerAddress()),
			admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues))
	})
	until(patience, fmt.Sprintf("a route to %d queues of %s", queues, name),
		func() bool { return len(c.routedQueues(name)) == queues })
	return c.routedQueues(name)
}

// routedQueues is empty if the name server does not know the topic.
func (c *clients) routedQueues(name string) (queues []*primitive.MessageQueue) {
	c.administer(func(a admin.Admin) (err error) {
		if queues, err = a.FetchPublishMessageQueues(ctx, name); errors.Is(err, clienterrors.ErrTopicNotExist) {
			return nil
		}
		return err
	})
	return queues
}

// brokerAddress comes from a message id, since the client keeps routes to itself.
func (c *clients) brokerAddress() string {
	id, err := hex.DecodeString(c.send(primitive.NewMessage("go-probe", []byte("where"))).OffsetMsgID)
	must(err)
	equal("bytes in an offset id", 16, len(id))
	return fmt.Sprintf("%s:%d", net.IP(id[:4]), binary.BigEndian.Uint32(id[4:8]))
}
