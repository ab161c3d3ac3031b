package peers;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.RECONSUME_LATER;

import java.util.Map;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Groups that go wrong in different ways, for the test of `ullage lag` to judge. Each has its
 * topic's name. They run until the process is killed.
 */
final class Backlogs {
    static final Map<String, Scenario> SCENARIOS = Map.of("backlogs", clients -> new Backlogs(clients).run());
    private static final long TICK_NANOS = TimeUnit.MILLISECONDS.toNanos(25);

    private final Clients clients;

    private Backlogs(Clients clients) {
        this.clients = clients;
    }

    private void run() throws Exception {
        for (String topic : new String[] {"blocked", "stuck", "failing", "offline"}) {
            clients.createTopic(topic, 1);
        }
        for (String topic : new String[] {"slow", "idle", "conflict", "healthy"}) {
            clients.createTopic(topic, 2);
        }
        blockAnOrderedQueue();
        consume("stuck", "*", 4, message -> {
            if (message.getQueueOffset() == 3) {
                new Semaphore(0).acquireUninterruptibly();
            }
            return true;
        });
        send("stuck", "any", 300);
        consume("failing", "*", 4, message -> false);
        for (int member = 0; member < 4; member++) {
            consume("idle", "*", 1, message -> true);
        }
        consume("conflict", "paid", 1, message -> true);
        consume("conflict", "shipped", 1, message -> true);
        goOffline();
        consume("healthy", "*", 4, message -> true);
        consume("slow", "*", 2, message -> {
            LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(200));
            return true;
        });

        System.out.println("running");
        long start = System.nanoTime();
        for (long tick = 0; ; tick++) {
            LockSupport.parkNanos(start + tick * TICK_NANOS - System.nanoTime());
            send("slow", "any", 1);
            if (tick % 8 == 0) {
                send("healthy", "any", 1);
                send("failing", "any", 1);
            }
        }
    }

    private void blockAnOrderedQueue() throws Exception {
        DefaultMQPushConsumer consumer = clients.pushConsumer("blocked");
        consumer.subscribe("blocked", "*");
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) ->
            batch.get(0).getQueueOffset() == 5
                ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS);
        consumer.start();
        send("blocked", "any", 50);
    }

    private void goOffline() throws Exception {
        Semaphore handled = new Semaphore(0);
        DefaultMQPushConsumer consumer = consume("offline", "paid", 1, message -> {
            handled.release();
            return true;
        });
        send("offline", "paid", 1);
        handled.acquire();
        consumer.shutdown();
        for (int round = 0; round < 10; round++) {
            send("offline", "other", 99);
            send("offline", "paid", 1);
        }
    }

    private DefaultMQPushConsumer consume(String topic, String tags, int threads,
            Predicate<MessageExt> handler)
        throws Exception {
        DefaultMQPushConsumer consumer = clients.pushConsumer(topic);
        consumer.setConsumeThreadMax(64);
        consumer.setConsumeThreadMin(threads);
        consumer.subscribe(topic, tags);
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) ->
            handler.test(batch.get(0)) ? CONSUME_SUCCESS : RECONSUME_LATER);
        consumer.start();
        return consumer;
    }

    private void send(String topic, String tag, int count) throws Exception {
        for (int i = 0; i < count; i++) {
            clients.send(new Message(topic, tag, tag.getBytes(UTF_8)));
        }
    }
}
