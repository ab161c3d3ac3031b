package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Shares the topic exchange with the gRPC SDKs. A message's tag says who wrote it, or how. */
final class Exchange {
    private static final String TOPIC = "exchange";

    private Exchange() {
    }

    static void write(Clients clients) throws Exception {
        clients.send(message("plain", 1));
        var types = Map.of(
            "zlib", CompressionType.ZLIB, "lz4", CompressionType.LZ4, "zstd", CompressionType.ZSTD);
        for (var type : types.entrySet()) {
            DefaultMQProducer producer = clients.configure(new DefaultMQProducer(clients.group));
            producer.setCompressType(type.getValue());
            producer.start();
            // The client compresses bodies of 4 KiB and more.
            Clients.stored(producer.send(message(type.getKey(), 10_000)));
        }
    }

    /** Expects a message from each SDK that the variable SENDERS names. */
    static void read(Clients clients) throws Exception {
        List<String> senders = List.of(System.getenv("SENDERS").split(" "));
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        consumer.subscribe(TOPIC, "grpc");
        consumer.registerMessageListener(inbox);
        consumer.start();
        inbox.expect(senders);
        for (MessageExt got : inbox.await(senders.size())) {
            Check.equal("keys", "order-7", got.getKeys());
            Check.equal("property", "grün", got.getUserProperty("colour"));
            Check.that(got.getMsgId().matches("01[0-9A-F]{32}"), "not the SDK's id: " + got.getMsgId());
        }
    }

    private static Message message(String tag, int repeats) {
        Message message = new Message(TOPIC, tag, "order-7", tag.repeat(repeats).getBytes(UTF_8));
        message.putUserProperty("colour", "grün");
        return message;
    }
}
