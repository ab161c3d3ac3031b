package peers;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * Two members share a topic, and one leaves. Left alone, clients rebalance every 20 seconds, so
 * they are in time only if the broker tells them of each change.
 */
final class Sharing {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "share", clients -> share(clients, () -> push(clients)),
        "lite-share", clients -> share(clients, () -> litePull(clients)));

    private record Member(Supplier<List<String>> received, Runnable leave) {
    }

    private Sharing() {
    }

    private static void share(Clients clients, Callable<Member> join) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        List<String> sent = clients.sendRound(queues, "alone");
        Member stays = join.call();
        Check.until("the first member to read every queue", () -> stays.received.get().containsAll(sent));

        Member leaves = join.call();
        Callable<Boolean> allConsumed = () ->
            Stream.concat(stays.received.get().stream(), leaves.received.get().stream())
                .toList().containsAll(sent);
        Check.until(Check.PROMPTLY, () -> "the members to take two queues each", () -> {
            List<String> round = clients.sendRound(queues, "shared" + sent.size());
            sent.addAll(round);
            Check.until("every message to be consumed", allConsumed);
            List<String> one = among(round, stays);
            List<String> other = among(round, leaves);
            return one.size() == 2 && other.size() == 2 && Collections.disjoint(one, other);
        });

        leaves.leave.run();
        List<String> last = clients.sendRound(queues, "left");
        Check.until(Check.PROMPTLY, () -> "the survivor to take over; it has " + among(last, stays),
            () -> stays.received.get().containsAll(last));
    }

    private static List<String> among(List<String> round, Member member) {
        return round.stream().filter(member.received.get()::contains).toList();
    }

    private static Member push(Clients clients) throws Exception {
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        return new Member(clients.consume(consumer, "*")::bodies, consumer::shutdown);
    }

    private static Member litePull(Clients clients) throws Exception {
        DefaultLitePullConsumer consumer = clients.litePullConsumer();
        consumer.subscribe(clients.topic, "*");
        consumer.start();
        List<String> received = new ArrayList<>();
        return new Member(() -> {
            consumer.poll(10).forEach(message -> received.add(Inbox.text(message)));
            return received;
        }, consumer::shutdown);
    }
}
