package peers;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Push consumers, filters and invisible times. */
final class Consuming {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "push", Consuming::push,
        "tags", clients -> filter(clients, new FilterExpression("t1 || t3", FilterExpressionType.TAG)),
        "sql", clients -> filter(clients, new FilterExpression("n = 1 OR n > 2", FilterExpressionType.SQL92)),
        "redelivery", Consuming::redelivery,
        "invisibility", Consuming::invisibility);

    private Consuming() {
    }

    private static void push(Clients clients) throws Exception {
        List<Clients.Attempt> attempts = clients.push(attempt -> true);
        Producer producer = clients.producer();
        List<String> bodies = IntStream.range(10, 50).mapToObj(i -> "m" + i).toList();
        for (String body : bodies) {
            producer.send(clients.message(body).build());
        }
        Clients.await(attempts, bodies.size());
        Check.equal("bodies", bodies, attempts.stream().map(Clients.Attempt::body).sorted().toList());
    }

    private static void filter(Clients clients, FilterExpression filter) throws Exception {
        Producer producer = clients.producer();
        for (String n : List.of("0", "1", "2", "3")) {
            producer.send(clients.message("m" + n).setTag("t" + n).addProperty("n", n).build());
        }
        Clients.expect(clients.consumer(clients.name, filter), List.of("m1", "m3"));
    }

    private static void redelivery(Clients clients) throws Exception {
        Producer producer = clients.producer();
        SimpleConsumer consumer = clients.consumer();
        Duration invisible = Duration.ofSeconds(5);
        producer.send(clients.message("done").build());
        consumer.ack(Clients.receive(consumer, 1, invisible).get(0));
        producer.send(clients.message("forgotten").build());
        MessageView first = Clients.receive(consumer, 1, invisible).get(0);
        MessageView second = Clients.expect(consumer, List.of("forgotten")).get(0);
        Check.equal("id", first.getMessageId(), second.getMessageId());
        Check.equal("topic", clients.name, second.getTopic());
        Check.equal("attempt", 2, second.getDeliveryAttempt());
    }

    /** One message is hidden for longer and one for less long, so only the second comes again. */
    private static void invisibility(Clients clients) throws Exception {
        Producer producer = clients.producer();
        SimpleConsumer consumer = clients.consumer();
        producer.send(clients.message("extended").build());
        MessageView extended = Clients.receive(consumer, 1, Duration.ofSeconds(5)).get(0);
        consumer.changeInvisibleDuration(extended, Clients.LONG);
        producer.send(clients.message("shortened").build());
        MessageView shortened = Clients.receive(consumer, 1, Clients.LONG).get(0);
        consumer.changeInvisibleDuration(shortened, Duration.ofSeconds(6));
        Check.equal("attempt", 2, Clients.expect(consumer, List.of("shortened")).get(0).getDeliveryAttempt());
        consumer.ack(extended);
    }
}
