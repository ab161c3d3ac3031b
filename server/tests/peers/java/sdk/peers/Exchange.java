package peers;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;

/** Shares the topic exchange with the remoting client, whose tags name each body's compression. */
final class Exchange {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "to-remoting", Exchange::write,
        "from-plain", clients -> read(clients, "plain", 1),
        "from-zlib", clients -> read(clients, "zlib", 10_000),
        "from-lz4", clients -> read(clients, "lz4", 10_000),
        "from-zstd", clients -> read(clients, "zstd", 10_000));
    private static final String TOPIC = "exchange";

    private Exchange() {
    }

    private static void write(Clients clients) throws Exception {
        clients.producerOf(TOPIC).build().send(clients.message(clients.name).setTopic(TOPIC)
            .setTag("grpc").setKeys("order-7").addProperty("colour", "grün").build());
    }

    private static void read(Clients clients, String tag, int repeats) throws Exception {
        var consumer = clients.consumer(TOPIC, new FilterExpression(tag));
        MessageView got = Clients.receive(consumer, 1, Clients.LONG).get(0);
        Check.that(Clients.text(got).equals(tag.repeat(repeats)), "the body differs");
        Check.equal("tag", Optional.of(tag), got.getTag());
        Check.equal("keys", List.of("order-7"), List.copyOf(got.getKeys()));
        Check.equal("property", "grün", got.getProperties().get("colour"));
    }
}
