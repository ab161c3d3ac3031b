package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Consumers that poll. */
final class LitePull {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "lite-subscribe", LitePull::subscribe,
        "lite-seek", LitePull::seek);

    private LitePull() {
    }

    private static void subscribe(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        clients.sendRound(queues, "untagged");
        List<String> wanted = new ArrayList<>();
        for (MessageQueue queue : queues) {
            Message message = clients.message("wanted@" + queue.getQueueId());
            message.setTags("wanted");
            Clients.stored(clients.producer.send(message, queue));
            wanted.add(Inbox.text(message));
        }

        DefaultLitePullConsumer consumer = clients.litePullConsumer();
        consumer.setAutoCommit(false);
        consumer.subscribe(clients.topic, "wanted");
        consumer.start();
        poll(consumer, 4).expect(wanted);
        Version.commit(consumer);
        consumer.shutdown();
        clients.awaitCommitted(queues, 2);
    }

    private static void seek(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(2);
        for (int i = 0; i < 4; i++) {
            clients.sendRound(queues, "m" + i);
        }
        DefaultLitePullConsumer consumer = clients.litePullConsumer();
        consumer.setAutoCommit(false);
        consumer.start();
        Check.equal("queues", 2, consumer.fetchMessageQueues(clients.topic).size());
        MessageQueue queue = queues.get(1);
        consumer.assign(List.of(queue));
        List<String> all = List.of("m0@1", "m1@1", "m2@1", "m3@1");
        Check.equal("the assigned queue", all, poll(consumer, 4).bodies());

        consumer.seek(queue, 2);
        Check.equal("after a seek", all.subList(2, 4), poll(consumer, 2).bodies());
        consumer.seekToBegin(queue);
        Check.equal("from the beginning", all, poll(consumer, 4).bodies());
    }

    static Inbox poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        Inbox inbox = new Inbox();
        Check.until(Check.PATIENCE, () -> count + " messages; got " + inbox.bodies(), () -> {
            inbox.add(consumer.poll(100));
            return inbox.bodies().size() >= count;
        });
        return inbox;
    }
}
