package main

import "github.com/apache/rocketmq-client-go/v2/admin"

func autoCreate(c *clients) {
	equal("queues before the first send", 0, len(c.routedQueues(c.topic)))
	bodies := numbered(8)
	for _, body := range bodies {
		c.send(c.message(body))
	}
	until(patience, "a route to the client's default of 4 queues",
		func() bool { return len(c.routedQueues(c.topic)) == 4 })
	c.consume().expect(bodies)
}

func createDelete(c *clients) {
	listed := func() bool {
		var list *admin.TopicList
		c.administer(func(a admin.Admin) (err error) {
			list, err = a.FetchAllTopicList(ctx)
			return err
		})
		return len(among([]string{c.topic}, list.TopicList)) == 1
	}
	c.createTopic(3)
	old := c.sendRound(c.createTopic(6), "old")
	equal("the new topic is listed", true, listed())
	reader := c.pushConsumer()
	c.subscribe(reader, everything).expect(old)
	must(reader.Shutdown())

	c.administer(func(a admin.Admin) error { return a.DeleteTopic(ctx, admin.WithTopicDelete(c.topic)) })
	until(patience, "the route to go", func() bool { return len(c.routedQueues(c.topic)) == 0 })
	equal("the deleted topic is listed", false, listed())

	fresh := c.sendRound(c.createTopic(6), "new")
	c.group += "-later"
	c.consume().expect(fresh)
}
