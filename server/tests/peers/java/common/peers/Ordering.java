package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.MessageQueue;

/** Orderly consumers, and the queue locks that they rely on. */
final class Ordering {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "global-order", Ordering::global,
        "partitioned-order", Ordering::partitioned,
        "locks", Ordering::locks);

    private static final int KEYS = 6;

    private Ordering() {
    }

    private static void global(Clients clients) throws Exception {
        clients.createTopic(1);
        List<String> sent = new ArrayList<>();
        for (int i = 0; i < 100; i++) {
            sent.add("m" + i);
            clients.send(clients.message("m" + i));
        }
        Inbox inbox = new Inbox();
        join(clients, inbox);
        inbox.await(sent.size());
        Check.equal("order", sent, inbox.bodies());
    }

    /** Each key's messages keep their order while the queues pass from one member to another. */
    private static void partitioned(Clients clients) throws Exception {
        clients.createTopic(4);
        List<String> sent = new ArrayList<>();
        Inbox inbox = new Inbox();
        sendForEachKey(clients, sent);
        DefaultMQPushConsumer first = join(clients, inbox);
        inbox.await(Check.PATIENCE, sent);
        join(clients, inbox);
        sendForEachKey(clients, sent);
        first.shutdown();
        sendForEachKey(clients, sent);
        // Less than a lock lives, so the first member's locks must have been released.
        inbox.await(Check.PATIENCE, sent);

        // A hand-over may repeat messages.
        List<String> received = inbox.bodies().stream().distinct().toList();
        for (int key = 0; key < KEYS; key++) {
            String prefix = key + ":";
            Check.equal("order", sent.stream().filter(body -> body.startsWith(prefix)).toList(),
                received.stream().filter(body -> body.startsWith(prefix)).toList());
        }
    }

    private static void locks(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(2);
        Set<MessageQueue> both = Set.copyOf(queues);
        Set<MessageQueue> first = Set.of(queues.get(0));
        Set<MessageQueue> second = Set.of(queues.get(1));
        String group = clients.group;
        Check.equal("a free queue", first, Version.lock(clients, group, "a", first));
        Check.equal("beside a held one", second, Version.lock(clients, group, "b", both));
        Check.equal("a renewal", first, Version.lock(clients, group, "a", both));
        Check.equal("another group", both, Version.lock(clients, group + "-other", "c", both));

        Version.unlock(clients, group, "b", first);
        Check.equal("after a stranger's unlock", Set.of(), Version.lock(clients, group, "b", first));
        Version.unlock(clients, group, "a", first);
        Check.equal("after the holder's unlock", both, Version.lock(clients, group, "b", both));
    }

    private static void sendForEachKey(Clients clients, List<String> sent) throws Exception {
        for (int i = 0; i < 5 * KEYS; i++) {
            int key = i % KEYS;
            String body = key + ":" + sent.size();
            Clients.stored(clients.producer.send(clients.message(body), new SelectMessageQueueByHash(), key));
            sent.add(body);
        }
    }

    private static DefaultMQPushConsumer join(Clients clients, Inbox inbox) throws Exception {
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        consumer.setConsumeThreadMax(4);
        consumer.setConsumeThreadMin(4);
        consumer.subscribe(clients.topic, "*");
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
            inbox.add(batch);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        return consumer;
    }
}
