package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What a consumer has received, in order of arrival. */
final class Inbox implements MessageListenerConcurrently {
    private final List<MessageExt> messages = new CopyOnWriteArrayList<>();
    private final Map<String, Long> firstArrivals = new ConcurrentHashMap<>();

    static String text(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    @Override
    public ConsumeConcurrentlyStatus consumeMessage(List<MessageExt> batch, ConsumeConcurrentlyContext c) {
        add(batch);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }

    void add(List<MessageExt> batch) {
        batch.forEach(message -> firstArrivals.putIfAbsent(text(message), System.currentTimeMillis()));
        messages.addAll(batch);
    }

    MessageExt find(String body) {
        return messages.stream().filter(message -> text(message).equals(body)).findFirst().orElseThrow();
    }

    void checkNotBefore(String body, long dueMillis) {
        long early = dueMillis - firstArrivals.get(body);
        Check.that(early <= 0, body + " came " + early + " ms early");
    }

    List<String> bodies() {
        return messages.stream().map(Inbox::text).toList();
    }

    List<MessageExt> await(int count) throws Exception {
        Check.until(Check.PATIENCE, () -> count + " messages; got " + messages.size(),
            () -> messages.size() >= count);
        return List.copyOf(messages);
    }

    /** Waits for these bodies, whatever else arrives. */
    void await(Duration limit, Collection<String> wanted) throws Exception {
        Check.until(limit, () -> wanted + "; got " + bodies(), () -> bodies().containsAll(wanted));
    }

    /** Waits for these bodies, and checks that each came once and that nothing else did. */
    void expect(Collection<String> wanted) throws Exception {
        await(Check.PATIENCE, wanted);
        Check.equal("bodies", wanted.stream().sorted().toList(), bodies().stream().sorted().toList());
    }
}
