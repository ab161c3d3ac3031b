package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand"
	"strconv"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func sendSync(c *clients) {
	queues := c.createTopic(4)
	start := time.Now().UnixMilli()
	var results []*primitive.SendResult
	for i := 0; i < 20; i++ {
		message := c.message(strconv.Itoa(i))
		message.Queue, message.Flag = queues[i%4], int32(i)
		result := c.send(message)
		equal("queue", i%4, result.MessageQueue.QueueId)
		equal("queue offset", int64(i/4), result.QueueOffset)
		results = append(results, result)
	}

	seen := map[int]bool{}
	broker := c.brokerAddress()
	for _, got := range c.consume().await(20) {
		i, err := strconv.Atoi(string(got.Body))
		must(err)
		seen[i] = true
		equal("topic", c.topic, got.Topic)
		equal("flag", int32(i), got.Flag)
		equal("unique key", results[i].MsgID, got.MsgId)
		equal("offset id", results[i].OffsetMsgID, got.OffsetMsgId)
		equal("queue", i%4, got.Queue.QueueId)
		equal("queue offset", results[i].QueueOffset, got.QueueOffset)
		equal("store host", broker, got.StoreHost)
		if got.BornTimestamp < start || got.StoreTimestamp < got.BornTimestamp {
			failf("times out of order in %v", got)
		}
	}
	equal("distinct messages", 20, len(seen))
}

func sendAsync(c *clients) {
	c.createTopic(4)
	type answer struct {
		result *primitive.SendResult
		err    error
	}
	bodies := numbered(200)
	answers := make(chan answer, len(bodies))
	for _, body := range bodies {
		must(c.producer.SendAsync(ctx, func(_ context.Context, result *primitive.SendResult, err error) {
			answers <- answer{result, err}
		}, c.message(body)))
	}
	until(patience, "every answer", func() bool { return len(answers) == len(bodies) })
	places := map[string]bool{}
	for range bodies {
		got := <-answers
		result := stored(got.result, got.err)
		places[fmt.Sprint(result.MessageQueue.QueueId, ":", result.QueueOffset)] = true
	}
	equal("distinct places", len(bodies), len(places))
	c.consume().expect(bodies)
}

func sendOneWay(c *clients) {
	c.createTopic(4)
	bodies := numbered(50)
	for _, body := range bodies {
		must(c.producer.SendOneWay(ctx, c.message(body)))
	}
	c.consume().expect(bodies)
}

func sendBatch(c *clients) {
	c.createTopic(1)
	c.send(c.message("before"))
	bodies := numbered(10)
	var batch []*primitive.Message
	for _, body := range bodies {
		message := c.message(body).WithTag("tag-" + body)
		message.WithProperty("place", "at-"+body)
		batch = append(batch, message)
	}
	result := c.send(batch...)
	equal("the batch's first offset", 1, result.QueueOffset)
	equal("the offset after it", 11, c.send(c.message("after")).QueueOffset)

	offsetIDs := strings.Split(result.OffsetMsgID, ",")
	equal("offset ids", 10, len(offsetIDs))
	for i, got := range c.consume().await(12)[1:11] {
		equal("body", bodies[i], string(got.Body))
		equal("tag", "tag-"+bodies[i], got.GetTags())
		equal("property", "at-"+bodies[i], got.GetProperty("place"))
		equal("offset id", offsetIDs[i], got.OffsetMsgId)
	}
}

// The client compresses both bodies. The first shrinks to little, and the second not at all.
func largeBodies(c *clients) {
	c.createTopic(1)
	regular, noise := bytes.Repeat([]byte("x"), 1<<20), noise(3<<20)
	c.send(primitive.NewMessage(c.topic, regular))
	c.send(primitive.NewMessage(c.topic, noise))

	got := c.consume().await(2)
	equal("the regular body is unchanged", true, bytes.Equal(regular, got[0].Body))
	equal("it was stored compressed", true, int(got[0].StoreSize) < len(regular)/10)
	equal("the random body is unchanged", true, bytes.Equal(noise, got[1].Body))
}

func nonASCII(c *clients) {
	c.createTopic(1)
	tag, awkward := "订单🚀", "é \"quoted\" back\\slash\ttab\nline <𝄞>"
	message := c.message("тело").WithTag(tag).WithKeys([]string{"ключ", "鍵"})
	message.WithProperty("名前", awkward)
	c.send(message)

	got := c.consume().await(1)[0]
	equal("body", "тело", string(got.Body))
	equal("tag", tag, got.GetTags())
	equal("keys", []string{"ключ", "鍵"}, strings.Fields(got.GetKeys()))
	equal("property", awkward, got.GetProperty("名前"))
}

func illegalMessage(c *clients) {
	c.createTopic(1)
	longProperties := c.message("long properties")
	longProperties.WithProperty("long", strings.Repeat("x", 32767))
	for _, message := range []*primitive.Message{primitive.NewMessage(c.topic, noise(5<<20)), longProperties} {
		if _, err := c.producer.SendSync(ctx, message); err == nil || !strings.HasPrefix(err.Error(), "CODE: 13,") {
			failf("an oversized message: expected code 13, got %v", err)
		}
	}

	equal("the next offset", 0, c.send(c.message("legal")).QueueOffset)
	c.consume().expect([]string{"legal"})
}

func numbered(count int) (bodies []string) {
	for i := 0; i < count; i++ {
		bodies = append(bodies, fmt.Sprint("m", i))
	}
	return bodies
}

func noise(length int) []byte {
	data := make([]byte, length)
	rand.New(rand.NewSource(1)).Read(data)
	return data
}
