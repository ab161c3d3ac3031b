package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Each type of message arrives as it was sent. */
final class Sending {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "normal", Sending::normal,
        "async", Sending::async,
        "fifo", Sending::fifo,
        "delay", Sending::delay,
        "transaction", Sending::transaction,
        "transaction-check", Sending::checkBack);

    private Sending() {
    }

    static void normal(Clients clients) throws Exception {
        Producer producer = clients.producer();
        Message message = clients.message("你好").setTag("paid").setKeys("order-7", "user-3")
            .addProperty("colour", "grün").build();
        long start = System.currentTimeMillis();
        SendReceipt receipt = producer.send(message);
        SimpleConsumer consumer = clients.consumer();
        MessageView got = Clients.expect(consumer, List.of("你好")).get(0);
        Check.equal("id", receipt.getMessageId(), got.getMessageId());
        Check.equal("topic", clients.name, got.getTopic());
        Check.equal("tag", Optional.of("paid"), got.getTag());
        Check.equal("keys", Set.of("order-7", "user-3"), Set.copyOf(got.getKeys()));
        Check.equal("property", "grün", got.getProperties().get("colour"));
        Check.equal("attempt", 1, got.getDeliveryAttempt());
        Check.that(got.getBornTimestamp() >= start, "born at " + got.getBornTimestamp());

        String large = "0123456789".repeat(400_000);
        producer.send(clients.message(large).build());
        MessageView whole = Clients.receive(consumer, 1, Clients.LONG).get(0);
        Check.that(Clients.text(whole).equals(large), "the large body differs");

        Check.refused("a FIFO message in a normal topic", Exception.class,
            () -> producer.send(clients.message("ordered").setMessageGroup("g").build()));
        producer.close();
        consumer.close();
    }

    private static void async(Clients clients) throws Exception {
        Producer producer = clients.producer();
        List<String> bodies = IntStream.range(0, 50).mapToObj(i -> "m" + i).toList();
        var sends = bodies.stream().map(body -> producer.sendAsync(clients.message(body).build())).toList();
        sends.forEach(CompletableFuture::join);
        Clients.expect(clients.consumer(), bodies);
    }

    private static void fifo(Clients clients) throws Exception {
        Producer producer = clients.producer();
        List<String> sent = IntStream.range(0, 30).mapToObj(i -> i % 3 + "-" + i).toList();
        for (String body : sent) {
            producer.send(clients.message(body).setMessageGroup(body.substring(0, 1)).build());
        }
        SimpleConsumer consumer = clients.consumer();
        List<String> got = new ArrayList<>();
        Check.until(Check.PATIENCE, () -> "30 messages; got " + got, () -> {
            for (MessageView message : consumer.receive(4, Clients.LONG)) {
                String body = Clients.text(message);
                Check.equal("group", Optional.of(body.substring(0, 1)), message.getMessageGroup());
                got.add(body);
                consumer.ack(message);
            }
            return got.size() >= sent.size();
        });
        for (String group : List.of("0", "1", "2")) {
            Check.equal("order", sent.stream().filter(body -> body.startsWith(group)).toList(),
                got.stream().filter(body -> body.startsWith(group)).toList());
        }
    }

    private static void delay(Clients clients) throws Exception {
        Producer producer = clients.producer();
        SimpleConsumer consumer = clients.consumer();
        // RocketMQ keeps time in whole seconds.
        long due = (System.currentTimeMillis() / 1000 + 3) * 1000;
        producer.send(clients.message("later").setDeliveryTimestamp(due).build());
        MessageView got = Clients.expect(consumer, List.of("later")).get(0);
        Check.that(System.currentTimeMillis() >= due - 1000, "it came early");
        Check.equal("delivery time", Optional.of(due), got.getDeliveryTimestamp());
    }

    private static void transaction(Clients clients) throws Exception {
        Producer producer = clients.producerOf(clients.name)
            .setTransactionChecker(message -> TransactionResolution.UNKNOWN).build();
        begin(clients, producer, "open");
        begin(clients, producer, "rolled back").rollback();
        begin(clients, producer, "committed").commit();
        Clients.expect(clients.consumer(), List.of("committed"));
    }

    private static void checkBack(Clients clients) throws Exception {
        // RocketMQ delivers a message once for each check that commits it. So each is answered once.
        var answers = new ConcurrentHashMap<>(
            Map.of("dropped", TransactionResolution.ROLLBACK, "kept", TransactionResolution.COMMIT));
        Producer producer = clients.producerOf(clients.name).setTransactionChecker(message ->
            Objects.requireNonNullElse(answers.remove(Clients.text(message)), TransactionResolution.UNKNOWN))
            .build();
        begin(clients, producer, "dropped");
        begin(clients, producer, "kept");
        Clients.expect(clients.consumer(), List.of("kept"));
    }

    private static Transaction begin(Clients clients, Producer producer, String body) throws Exception {
        Transaction transaction = producer.beginTransaction();
        producer.send(clients.message(body).build(), transaction);
        return transaction;
    }
}
