package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageQueue;

/** An operator moves a group with mqadmin, of the same version as the client. */
final class Resets {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "reset-online", Resets::online,
        "reset-offline", clients -> offline(clients, time -> List.of("-s", time.toString())),
        "reset-to-now", Resets::toNow);

    /** Makes mqadmin's options for a return to the third message, from that message's store time. */
    interface Target {
        List<String> options(Long storeTime) throws Exception;
    }

    private Resets() {
    }

    private static void online(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(1);
        List<String> bodies = clients.sendSpaced(4);
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        Inbox inbox = clients.consume(consumer, "*");
        inbox.expect(bodies);

        reset(clients, List.of("-s", Long.toString(inbox.find("m2").getStoreTimestamp())));
        // RocketMQ 5 tells the consumer in the answer to a pull, and this ends the one that waits.
        clients.sendRound(queues, "wake");
        awaitReplay(consumer, inbox, 4, "m3");
        Check.equal("the replay", List.of("m2", "m3"), numbered(inbox, 4));
    }

    static void offline(Clients clients, Target target) throws Exception {
        List<MessageQueue> queues = clients.createTopic(1);
        List<String> bodies = clients.sendSpaced(4);
        Inbox before = consumeAndLeave(clients, queues, bodies);

        reset(clients, target.options(before.find("m2").getStoreTimestamp()));
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        Inbox inbox = clients.consume(consumer, "*");
        awaitReplay(consumer, inbox, 0, "m3");
        Check.equal("the replay", List.of("m2", "m3"), inbox.bodies());
    }

    private static void toNow(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(1);
        consumeAndLeave(clients, queues, clients.sendSpaced(1));
        clients.sendRound(queues, "backlog");

        reset(clients, List.of("-s", "now"));
        List<String> fresh = clients.sendRound(queues, "fresh");
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        Inbox inbox = clients.consume(consumer, "*");
        awaitReplay(consumer, inbox, 0, fresh.get(0));
        Check.equal("after the reset", fresh, inbox.bodies());
    }

    private static Inbox consumeAndLeave(Clients clients, List<MessageQueue> queues, List<String> bodies)
        throws Exception {
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        Inbox inbox = clients.consume(consumer, "*");
        inbox.expect(bodies);
        consumer.shutdown();
        clients.awaitCommitted(queues, bodies.size());
        return inbox;
    }

    /** A client may drop a moved queue for 10 seconds, and takes it up again at its next rebalance. */
    private static void awaitReplay(DefaultMQPushConsumer consumer, Inbox inbox, int skip, String last)
        throws Exception {
        Check.until(Check.PATIENCE, () -> last + " after the reset; got " + inbox.bodies(), () -> {
            // Rebalances now, which saves up to 20 seconds.
            consumer.resume();
            Thread.sleep(200);
            return inbox.bodies().stream().skip(skip).anyMatch(last::equals);
        });
    }

    private static List<String> numbered(Inbox inbox, int skip) {
        return inbox.bodies().stream().skip(skip).filter(body -> body.startsWith("m")).toList();
    }

    private static void reset(Clients clients, List<String> options) throws Exception {
        List<String> command = new ArrayList<>(
            List.of("resetOffsetByTime", "-g", clients.group, "-t", clients.topic));
        command.addAll(options);
        clients.mqadmin(command);
    }
}
