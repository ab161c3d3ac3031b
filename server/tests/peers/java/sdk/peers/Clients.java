package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;

/** One scenario's clients. Its topic and its group have the same name, and exist already. */
final class Clients {
    /** No scenario lasts so long. */
    static final Duration LONG = Duration.ofMinutes(10);
    static final ClientServiceProvider SDK = ClientServiceProvider.loadService();

    final String name;
    /** Each client takes it as it is when that client starts. By default it uses TLS. */
    final ClientConfigurationBuilder configuration;

    /** What a push consumer was handed. It is a copy, because the SDK counts attempts in place. */
    record Attempt(String body, int number) {
    }

    Clients(String endpoint, String scenario) {
        name = System.getenv("PREFIX") + scenario;
        configuration = ClientConfiguration.newBuilder()
            .setEndpoints(endpoint).setRequestTimeout(Duration.ofSeconds(15));
        if (System.getenv("ACCESS_KEY") != null) {
            sign(System.getenv("ACCESS_KEY"), System.getenv("SECRET_KEY"));
        }
    }

    static String text(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }

    void sign(String accessKey, String secretKey) {
        configuration.setCredentialProvider(new StaticSessionCredentialsProvider(accessKey, secretKey));
    }

    MessageBuilder message(String body) {
        return SDK.newMessageBuilder().setTopic(name).setBody(body.getBytes(UTF_8));
    }

    ProducerBuilder producerOf(String topic) {
        return SDK.newProducerBuilder().setClientConfiguration(configuration.build()).setTopics(topic);
    }

    Producer producer() throws ClientException {
        return producerOf(name).build();
    }

    SimpleConsumer consumer() throws ClientException {
        return consumer(name, FilterExpression.SUB_ALL);
    }

    /** RocketMQ would not show a dead letter to the group that it came from, so another reads it. */
    SimpleConsumer consumer(String topic, FilterExpression filter) throws ClientException {
        String group = topic.startsWith("%DLQ%") ? name + "-reader" : name;
        return SDK.newSimpleConsumerBuilder().setClientConfiguration(configuration.build())
            .setConsumerGroup(group).setSubscriptionExpressions(Map.of(topic, filter))
            .setAwaitDuration(Duration.ofSeconds(1)).build();
    }

    /** Starts a push consumer, and returns the growing list of its attempts. */
    List<Attempt> push(Predicate<Attempt> succeeds) throws ClientException {
        List<Attempt> attempts = new CopyOnWriteArrayList<>();
        SDK.newPushConsumerBuilder().setClientConfiguration(configuration.build())
            .setConsumerGroup(name).setSubscriptionExpressions(Map.of(name, FilterExpression.SUB_ALL))
            .setMessageListener(message -> {
                Attempt attempt = new Attempt(text(message), message.getDeliveryAttempt());
                attempts.add(attempt);
                return succeeds.test(attempt) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
            }).build();
        return attempts;
    }

    static void await(List<Attempt> attempts, int count) throws Exception {
        Check.until(Check.PATIENCE, () -> count + " attempts; got " + attempts,
            () -> attempts.size() >= count);
    }

    /** Waits for at least so many messages, and acknowledges none. */
    static List<MessageView> receive(SimpleConsumer consumer, int count, Duration invisible)
        throws Exception {
        List<MessageView> got = new ArrayList<>();
        Check.until(Check.PATIENCE, () -> count + " messages; got " + got, () -> {
            got.addAll(consumer.receive(32, invisible));
            return got.size() >= count;
        });
        return got;
    }

    /** Receives and acknowledges these bodies, and checks that nothing else came with them. */
    static List<MessageView> expect(SimpleConsumer consumer, List<String> bodies) throws Exception {
        List<MessageView> got = receive(consumer, bodies.size(), LONG);
        for (MessageView message : got) {
            consumer.ack(message);
        }
        Check.equal("bodies", bodies.stream().sorted().toList(),
            got.stream().map(Clients::text).sorted().toList());
        return got;
    }
}
