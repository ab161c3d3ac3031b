package peers;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Listeners that fail. Delay levels 3 and 4, the first two retries, must be 1 second each. */
final class Retries {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "retry", Retries::retry,
        "dead-letter", clients -> deadLetter(clients, false),
        "orderly-dead-letter", clients -> deadLetter(clients, true));

    /** A copy, because an orderly consumer presents the same object again. */
    private record Attempt(String topic, String body, String id, int reconsumeTimes, long millis) {
        Attempt(MessageExt got) {
            this(got.getTopic(), Inbox.text(got), got.getMsgId(), got.getReconsumeTimes(),
                System.currentTimeMillis());
        }
    }

    private Retries() {
    }

    private static void retry(Clients clients) throws Exception {
        DefaultMQPushConsumer consumer = consumerWithRetryTopic(clients);
        String id = clients.send(clients.message("flaky")).getMsgId();
        List<Attempt> attempts = new CopyOnWriteArrayList<>();
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            attempts.add(new Attempt(batch.get(0)));
            return attempts.size() == 1
                ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        Check.until("a second attempt", () -> attempts.size() >= 2);
        checkAttempts(clients, attempts, "flaky", id, 2);
        long pause = attempts.get(1).millis - attempts.get(0).millis;
        Check.that(pause >= 1000, "the retry came after only " + pause + " ms");

        clients.send(clients.message("last"));
        Inbox other = clients.consume(clients.pushConsumer(clients.group + "-other"), "*");
        other.expect(List.of("flaky", "last"));
    }

    private static void deadLetter(Clients clients, boolean orderly) throws Exception {
        DefaultMQPushConsumer consumer = consumerWithRetryTopic(clients);
        Message message = clients.message("poison");
        message.setKeys("order-7");
        message.setTags("bad");
        message.putUserProperty("colour", "green");
        String id = clients.send(message).getMsgId();

        List<Attempt> attempts = new CopyOnWriteArrayList<>();
        if (orderly) {
            consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
                attempts.add(new Attempt(batch.get(0)));
                return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
                attempts.add(new Attempt(batch.get(0)));
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            });
        }
        consumer.setSuspendCurrentQueueTimeMillis(100);
        consumer.setMaxReconsumeTimes(2);
        consumer.start();

        String deadLetters = "%DLQ%" + clients.group;
        Check.until(Check.PATIENCE, () -> deadLetters + " after " + attempts,
            () -> clients.routedQueues(deadLetters) == 1);
        Inbox inbox = clients.read(deadLetters);
        inbox.expect(List.of("poison"));
        checkAttempts(clients, attempts, "poison", id, 3);
        MessageExt dead = inbox.await(1).get(0);
        Check.equal("keys", "order-7", dead.getKeys());
        Check.equal("tag", "bad", dead.getTags());
        Check.equal("property", "green", dead.getUserProperty("colour"));
        Check.equal("original topic", clients.topic, dead.getProperty("RETRY_TOPIC"));
        long wait = dead.getStoreTimestamp() - attempts.get(2).millis;
        Check.that(wait < 5000, "the dead letter was stored " + wait + " ms after the last attempt");
    }

    private static void checkAttempts(
        Clients clients, List<Attempt> attempts, String body, String id, int count) {
        Check.equal("number of " + attempts, count, attempts.size());
        for (int i = 0; i < count; i++) {
            Attempt got = attempts.get(i);
            Check.equal("attempt", new Attempt(clients.topic, body, id, i, got.millis), got);
        }
    }

    /**
     * A group's first member makes its retry topic, but may take 20 seconds to notice it. So this
     * returns the second member, not yet started.
     */
    private static DefaultMQPushConsumer consumerWithRetryTopic(Clients clients) throws Exception {
        clients.createTopic(1);
        DefaultMQPushConsumer first = clients.pushConsumer(clients.group);
        clients.consume(first, "*");
        Check.until("the retry topic", () -> clients.routedQueues("%RETRY%" + clients.group) == 1);
        first.shutdown();

        DefaultMQPushConsumer second = clients.pushConsumer(clients.group);
        second.subscribe(clients.topic, "*");
        return second;
    }
}
