package peers;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** What operators do to a consumer that is running. RocketMQ does not pass all of these. */
final class Remedies {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "skip-poison", clients -> skipPoison(clients, 1000),
        "skip-poison-with-full-hands", clients -> skipPoison(clients, 1),
        "across-restart", Remedies::acrossRestart);

    private static final int MESSAGES = 20;
    private static final int POISON = 5;
    private static final long TO_THE_END = -1;
    private static final int NO_HEARTBEATS_MILLIS = 3_600_000;

    private Remedies() {
    }

    /** The member has fetched all, so it is at the reset's target already. Past `room` it pulls no more. */
    private static void skipPoison(Clients clients, int room) throws Exception {
        List<MessageQueue> queues = clients.createTopic(1);
        List<String> bodies = clients.sendSpaced(MESSAGES);
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        consumer.setPullThresholdForQueue(room);
        consumer.subscribe(clients.topic, "*");
        Inbox inbox = new Inbox();
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
            if (batch.get(0).getQueueOffset() == POISON) {
                return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
            }
            inbox.add(batch);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        clients.awaitCommitted(queues, POISON);

        clients.api().invokeBrokerToResetOffset(clients.brokerAddress(), clients.topic, clients.group,
            TO_THE_END, true, Clients.TIMEOUT_MILLIS);
        List<String> fresh = clients.sendRound(queues, "fresh");
        // A client takes a moved queue up again at its next rebalance, every 20 seconds.
        inbox.await(Duration.ofSeconds(120), fresh);
        clients.awaitCommitted(queues, MESSAGES + 1);
        Check.equal("before the poison", bodies.subList(0, POISON), inbox.bodies().subList(0, POISON));
        Check.equal("after the reset", fresh, inbox.bodies().stream().skip(POISON).toList());
    }

    /** The test restarts the broker when told to, and then sends "after". */
    private static void acrossRestart(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic("across-restart", 1);
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        consumer.setHeartbeatBrokerInterval(NO_HEARTBEATS_MILLIS);
        consumer.subscribe("across-restart", "*");
        Inbox inbox = new Inbox();
        consumer.registerMessageListener(inbox);
        consumer.start();
        clients.producer.send(new Message("across-restart", new byte[] {'a'}), queues.get(0));
        clients.awaitCommitted(queues, 1);
        System.out.println("restart now");
        // Version 4 gives up a pull on a closed connection only after half a minute.
        inbox.await(Check.PATIENCE.multipliedBy(2), List.of("after"));
        inbox.expect(List.of("a", "after"));
    }
}
