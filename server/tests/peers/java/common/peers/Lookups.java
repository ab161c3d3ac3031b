package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Finding stored messages. */
final class Lookups {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "by-id", Lookups::byId,
        "by-key", Lookups::byKey,
        "by-time", Lookups::byTime);

    private static final int NO_MESSAGE = 208;

    private Lookups() {
    }

    @SuppressWarnings("deprecation")
    private static void byId(Clients clients) throws Exception {
        clients.createTopic(4);
        List<SendResult> results = new ArrayList<>();
        for (int i = 0; i < 8; i++) {
            results.add(clients.send(clients.message("m" + i)));
        }
        Check.until("the index", () -> !find(clients, results.get(7).getMsgId(), true).isEmpty());
        for (int i = 0; i < 8; i++) {
            SendResult sent = results.get(i);
            MessageExt got = clients.producer.viewMessage(clients.topic, sent.getOffsetMsgId());
            Check.equal("by offset id", "m" + i, Inbox.text(got));
            Check.equal("queue", sent.getMessageQueue().getQueueId(), got.getQueueId());
            Check.equal("queue offset", sent.getQueueOffset(), got.getQueueOffset());
            Check.equal("by unique key", List.of("m" + i), find(clients, sent.getMsgId(), true));
        }
    }

    private static void byKey(Clients clients) throws Exception {
        clients.createTopic(4);
        for (String keys : List.of("apple", "apple pear", "pear", "apples", "鍵", "plum apple")) {
            Message message = clients.message(keys);
            message.setKeys(keys);
            clients.send(message);
        }
        Check.until("the index", () -> !find(clients, "plum", false).isEmpty());
        Check.equal("apple", List.of("apple", "apple pear", "plum apple"), find(clients, "apple", false));
        Check.equal("pear", List.of("apple pear", "pear"), find(clients, "pear", false));
        Check.equal("鍵", List.of("鍵"), find(clients, "鍵", false));
        Check.equal("an unknown key", List.of(), find(clients, "quince", false));

        Check.equal("with a limit", 2, clients.admin()
            .queryMessage(clients.topic, "apple", 2, 0, Long.MAX_VALUE).getMessageList().size());
        long anHourAgo = System.currentTimeMillis() - 3_600_000;
        var nothing = Check.refused("a search in the past", MQClientException.class,
            () -> clients.admin().queryMessage(clients.topic, "apple", 32, 0, anHourAgo));
        Check.equal("code", NO_MESSAGE, nothing.getResponseCode());
    }

    private static void byTime(Clients clients) throws Exception {
        MessageQueue queue = clients.createTopic(1).get(0);
        List<String> bodies = clients.sendSpaced(5);
        Inbox inbox = clients.consume();
        inbox.expect(bodies);
        List<Long> times = inbox.await(5).stream().map(MessageExt::getStoreTimestamp).toList();
        for (int i = 0; i < 5; i++) {
            Check.equal("at a store time", (long) i, clients.admin().searchOffset(queue, times.get(i)));
            Check.equal("just before it", (long) i, clients.admin().searchOffset(queue, times.get(i) - 1));
        }
        Check.equal("long before", 0L, clients.admin().searchOffset(queue, 0));
        Check.equal("after the last", 5L, clients.admin().searchOffset(queue, times.get(4) + 1000));
        Check.equal("earliest time", times.get(0), clients.admin().earliestMsgStoreTime(queue));
    }

    /** The sorted bodies. */
    private static List<String> find(Clients clients, String key, boolean unique) throws Exception {
        try {
            var result = unique
                ? clients.admin().queryMessageByUniqKey(clients.topic, key, 32, 0, Long.MAX_VALUE)
                : clients.admin().queryMessage(clients.topic, key, 32, 0, Long.MAX_VALUE);
            return result.getMessageList().stream().map(Inbox::text).sorted().toList();
        } catch (MQClientException e) {
            if (e.getResponseCode() == NO_MESSAGE) {
                return List.of();
            }
            throw e;
        }
    }
}
