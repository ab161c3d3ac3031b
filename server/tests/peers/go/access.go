package main

import (
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// accounts expects that the account billing may use the topic orders and the group billing, and
// not the topic secrets.
func accounts(c *clients) {
	// This client leaves a security token out of what it signs.
	billing := primitive.Credentials{AccessKey: "billing", SecretKey: "billing-secret", SecurityToken: "token"}
	signed := c.startProducer(producer.WithCredentials(billing))
	stored(signed.SendSync(ctx, primitive.NewMessage("orders", []byte(c.topic))))
	in := &inbox{}
	member := c.pushConsumer(consumer.WithGroupName("billing"), consumer.WithCredentials(billing))
	must(member.Subscribe("orders", everything, in.receive))
	must(member.Start())
	in.expect([]string{c.topic})

	wrong := primitive.Credentials{AccessKey: "billing", SecretKey: "another-secret"}
	_, forbidden := signed.SendSync(ctx, primitive.NewMessage("secrets", []byte("x")))
	_, forged := c.startProducer(producer.WithCredentials(wrong)).SendSync(ctx, primitive.NewMessage("orders", []byte("x")))
	_, unsigned := c.producer.SendSync(ctx, primitive.NewMessage("orders", []byte("x")))
	for cause, err := range map[string]error{"lacks PUB": forbidden, "signature is not": forged, "not signed": unsigned} {
		if err == nil || !strings.Contains(err.Error(), cause) {
			failf("a send was to be refused with %q, and got %v", cause, err)
		}
	}
}
