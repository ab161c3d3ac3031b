package main

import (
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	commit   = primitive.CommitMessageState
	rollback = primitive.RollbackMessageState
	unknown  = primitive.UnknowState
)

// A plan has the answers for each body. The first ends the local transaction, and the rest go
// to check-backs.
type plan map[string][]primitive.LocalTransactionState

func commitRollback(c *clients) {
	transact(c, plan{"committed": {commit}, "rolled back": {rollback}})
}

func checkBack(c *clients) {
	transact(c, plan{
		"committed when asked":       {unknown, commit},
		"rolled back when asked":     {unknown, rollback},
		"committed when asked again": {unknown, unknown, commit},
	})
}

func transact(c *clients, answers plan) {
	c.createTopic(1)
	listener := &verdicts{left: plan{}, consumed: &inbox{}}
	wanted := []string{"first"}
	for body, states := range answers {
		listener.left[body] = states
		if states[len(states)-1] == commit {
			wanted = append(wanted, body)
		}
	}
	// The broker can ask only a producer that it has had a heartbeat from. The consumer sends one
	// as it starts, and speaks for the producer too if they share an instance.
	instance := c.instance()
	sender, err := rocketmq.NewTransactionProducer(listener, c.producerOptions(producer.WithInstanceName(instance))...)
	must(err)
	must(sender.Start())
	member := c.pushConsumer(consumer.WithInstance(instance))
	must(member.Subscribe(c.topic, everything, listener.consumed.receive))
	must(member.Start())
	c.send(c.message("first"))
	listener.consumed.await(1)

	for body := range answers {
		result, err := sender.SendMessageInTransaction(ctx, c.message(body))
		must(err)
		equal("send status", primitive.SendOK, result.Status)
	}
	until(patience, "every check-back", listener.done)
	listener.consumed.awaitBodies(patience, wanted)
	c.send(c.message("last"))
	listener.consumed.expect(append(wanted, "last"))
	equal("delivered before the verdict", nil, listener.early)
}

type verdicts struct {
	mutex    sync.Mutex
	left     plan
	consumed *inbox
	early    []string
}

func (v *verdicts) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	body := string(message.Body)
	states := v.left[body]
	if len(states) == 0 {
		// RocketMQ may ask after a verdict, and would deliver a second commit too.
		return unknown
	}
	v.early = append(v.early, among([]string{body}, v.consumed.bodies())...)
	if v.left[body] = states[1:]; len(states) == 1 {
		delete(v.left, body)
	}
	return states[0]
}

func (v *verdicts) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	return v.ExecuteLocalTransaction(&message.Message)
}

func (v *verdicts) done() bool {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return len(v.left) == 0
}
