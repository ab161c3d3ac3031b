package peers;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;

/** SQL92 filters, which clients leave wholly to the broker. */
final class Filters {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "sql", Filters::push,
        "lite-sql", Filters::litePull,
        "bad-sql", Filters::refused);

    private static final int BAD_SUBSCRIPTION = 23;
    private static final MessageSelector SELECTOR = MessageSelector.bySql(
        "TAGS IN ('book', 'pen') AND price BETWEEN 10 AND 20.5 AND (region IS NULL OR region <> 'north')");
    private static final List<String> MATCHES = List.of("book 10 south", "pen 20 -", "pen 15 east");

    private Filters() {
    }

    private static void push(Clients clients) throws Exception {
        fill(clients);
        Inbox inbox = start(clients, SELECTOR);
        inbox.expect(MATCHES);
        send(clients, "book 99 west");
        send(clients, "book 11 west");
        Check.equal("the next match", "book 11 west", Inbox.text(inbox.await(4).get(3)));
    }

    /** This consumer sends the expression with each pull. */
    private static void litePull(Clients clients) throws Exception {
        fill(clients);
        DefaultLitePullConsumer consumer = clients.litePullConsumer();
        consumer.subscribe(clients.topic, SELECTOR);
        consumer.start();
        LitePull.poll(consumer, MATCHES.size()).expect(MATCHES);
    }

    private static void refused(Clients clients) throws Exception {
        clients.createTopic(1);
        var refusal = Check.refused("a bad expression", MQClientException.class,
            () -> start(clients, MessageSelector.bySql("price > AND (")));
        Check.equal("code of " + refusal.getErrorMessage(), BAD_SUBSCRIPTION, refusal.getResponseCode());
    }

    private static void fill(Clients clients) throws Exception {
        clients.createTopic(1);
        for (String body : List.of("book 9 south", "book 10 south", "cup 15 south", "book 15 north",
            "pen 20 -", "pen 21 -", "pen - south", "pen cheap south", "pen 15 east")) {
            send(clients, body);
        }
    }

    /** The body is the tag, the price and the region, with a dash for a missing property. */
    private static void send(Clients clients, String body) throws Exception {
        String[] words = body.split(" ");
        Message message = clients.message(body);
        message.setTags(words[0]);
        Map.of("price", words[1], "region", words[2]).forEach((name, value) -> {
            if (!value.equals("-")) {
                message.putUserProperty(name, value);
            }
        });
        clients.send(message);
    }

    private static Inbox start(Clients clients, MessageSelector selector) throws MQClientException {
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        consumer.subscribe(clients.topic, selector);
        consumer.registerMessageListener(inbox);
        consumer.start();
        return inbox;
    }
}
