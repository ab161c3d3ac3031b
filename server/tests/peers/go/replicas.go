package main

import (
	"fmt"
	"os"
	"time"

	"github.com/apache/rocketmq-client-go/v2/producer"
)

// switches sends while the test changes the leader, until the file UNTIL exists. No send may fail.
func switches(c *clients) {
	queues := c.createTopic(4)
	sender := c.startProducer(producer.WithSendMsgTimeout(patience))
	var bodies []string
	for {
		if _, err := os.Stat(os.Getenv("UNTIL")); err == nil {
			break
		}
		body := fmt.Sprintf("m%d", len(bodies))
		stored(sender.SendSync(ctx, c.message(body)))
		if bodies = append(bodies, body); len(bodies) == len(queues) {
			fmt.Println("sending")
		}
		time.Sleep(20 * time.Millisecond)
	}
	c.consume().expect(bodies)
}
