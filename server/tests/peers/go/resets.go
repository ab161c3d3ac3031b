package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
)

func resetOnline(c *clients) {
	member, in := consumeFour(c)
	resetToThird(c, in)
	// RocketMQ 5 tells the consumer in the answer to a pull, and this ends the one that waits.
	c.send(c.message("wake"))
	equal("the replay", []string{"m2", "m3"}, awaitReplay(member, in, 4))
}

func resetOffline(c *clients) {
	first, before := consumeFour(c)
	must(first.Shutdown())
	resetToThird(c, before)
	second := c.pushConsumer()
	equal("the replay", []string{"m2", "m3"}, awaitReplay(second, c.subscribe(second, everything), 0))
}

func consumeFour(c *clients) (rocketmq.PushConsumer, *inbox) {
	c.createTopic(1)
	for _, body := range numbered(4) {
		c.send(c.message(body))
		// So that no two have the same store time.
		time.Sleep(5 * time.Millisecond)
	}
	member := c.pushConsumer()
	in := c.subscribe(member, everything)
	in.expect(numbered(4))
	return member, in
}

func resetToThird(c *clients, in *inbox) {
	script := os.Getenv("STOCK")
	if script == "" {
		failf("set STOCK to the path of server/tests/peers/stock")
	}
	output, err := exec.Command(script, "mqadmin", filepath.Join(os.Getenv("HOME"), c.topic), c.nameServer,
		"resetOffsetByTime", "-g", c.group, "-t", c.topic, "-s", fmt.Sprint(in.messages()[2].StoreTimestamp),
	).CombinedOutput()
	// It exits with 0 after most failures.
	if err != nil || strings.Contains(string(output), "Exception") {
		failf("mqadmin failed: %v\n%s", err, output)
	}
}

// The client drops a moved queue for 10 seconds, and takes it up again at its next rebalance.
func awaitReplay(member rocketmq.PushConsumer, in *inbox, skip int) (replayed []string) {
	until(patience, "the replay", func() bool {
		// Rebalances now, which saves up to 20 seconds.
		member.Resume()
		time.Sleep(200 * time.Millisecond)
		replayed = among(in.bodies()[skip:], numbered(4))
		return len(among([]string{"m3"}, replayed)) == 1
	})
	return replayed
}
