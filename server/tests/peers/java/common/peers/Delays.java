package peers;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Delay levels. The broker must have two: 1 and 3 seconds. */
final class Delays {
    static final Map<String, Scenario> SCENARIOS = Map.of("delay-levels", Delays::levels);

    private Delays() {
    }

    private static void levels(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        Inbox inbox = clients.consume();
        List<String> bodies = clients.sendRound(queues, "ready");
        inbox.expect(bodies);

        long start = System.currentTimeMillis();
        // A level beyond the last means the last.
        Map<Integer, Integer> delays = Map.of(1, 1000, 2, 3000, 9, 3000);
        Map<Integer, SendResult> results = Map.of(
            9, send(clients, 9, queues.get(3)),
            2, send(clients, 2, queues.get(3)),
            1, send(clients, 1, queues.get(3)));
        bodies.addAll(List.of("level 1", "level 2", "level 9"));
        inbox.expect(bodies);

        for (int level : delays.keySet()) {
            String body = "level " + level;
            inbox.checkNotBefore(body, start + delays.get(level));
            MessageExt got = inbox.find(body);
            Check.equal("topic", clients.topic, got.getTopic());
            Check.equal("queue", 3, got.getQueueId());
            Check.equal("tag", "later", got.getTags());
            Check.equal("unique key", results.get(level).getMsgId(), got.getMsgId());
        }
    }

    private static SendResult send(Clients clients, int level, MessageQueue queue) throws Exception {
        Message message = clients.message("level " + level);
        message.setTags("later");
        message.setDelayTimeLevel(level);
        return Clients.stored(clients.producer.send(message, queue));
    }
}
