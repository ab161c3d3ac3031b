package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.annotation.RocketMQMessageListener;
import org.apache.rocketmq.client.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.core.RocketMQClientTemplate;
import org.apache.rocketmq.client.core.RocketMQListener;
import org.apache.rocketmq.client.core.RocketMQTransactionChecker;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.stereotype.Component;

/** A Spring Boot application on the gRPC starter. The topics and groups of all its parts must exist. */
@SpringBootApplication(proxyBeanMethods = false)
public class SpringApp {
    private static final String PREFIX = System.getenv("PREFIX");
    /** Every listener's attempts, as "topic body number". */
    private static final List<String> ATTEMPTS = new CopyOnWriteArrayList<>();

    private static final Map<String, Part> PARTS = Map.of(
        "normal", SpringApp::normal,
        "retry", SpringApp::retry,
        "fifo", SpringApp::fifo,
        "delay", SpringApp::delay,
        "transaction", SpringApp::transaction);

    private interface Part {
        void run(RocketMQClientTemplate template, String topic) throws Exception;
    }

    static class Listener implements RocketMQListener {
        @Override
        public ConsumeResult consume(MessageView message) {
            int attempt = message.getDeliveryAttempt();
            ATTEMPTS.add(message.getTopic() + " " + text(message) + " " + attempt);
            boolean fails = text(message).equals("flaky") && attempt == 1;
            return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
        }
    }

    @Component
    @RocketMQMessageListener(topic = "${PREFIX}retry", consumerGroup = "${PREFIX}retry", tag = "wanted",
        requestTimeout = 15)
    static class RetryListener extends Listener {
    }

    @Component
    @RocketMQMessageListener(topic = "${PREFIX}fifo", consumerGroup = "${PREFIX}fifo", tag = "*",
        requestTimeout = 15)
    static class FifoListener extends Listener {
    }

    @Component
    @RocketMQMessageListener(topic = "${PREFIX}delay", consumerGroup = "${PREFIX}delay", tag = "*",
        requestTimeout = 15)
    static class DelayListener extends Listener {
    }

    @Component
    @RocketMQMessageListener(topic = "${PREFIX}transaction", consumerGroup = "${PREFIX}transaction",
        tag = "*", requestTimeout = 15)
    static class TransactionListener extends Listener {
    }

    @RocketMQTransactionListener
    static class Checker implements RocketMQTransactionChecker {
        /** RocketMQ delivers a message once for each check that commits it. */
        private final AtomicBoolean hasAnswered = new AtomicBoolean();

        @Override
        public TransactionResolution check(MessageView message) {
            return text(message).equals("checked") && !hasAnswered.getAndSet(true)
                ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN;
        }
    }

    public static void main(String[] args) {
        List<String> names = List.of(args).subList(Math.min(1, args.length), args.length);
        if (names.isEmpty() || !PARTS.keySet().containsAll(names)) {
            System.err.println("usage: peers.SpringApp ENDPOINT SCENARIO...");
            System.err.println("scenarios: " + String.join(" ", PARTS.keySet()));
            System.exit(2);
        }
        try {
            var beans = SpringApplication.run(SpringApp.class,
                "--rocketmq.producer.endpoints=" + args[0],
                // The broker asks about a transaction only those producers that have named its topic.
                "--rocketmq.producer.topic=" + PREFIX + "transaction",
                "--rocketmq.producer.request-timeout=15",
                "--rocketmq.push-consumer.endpoints=" + args[0],
                "--rocketmq.simple-consumer.endpoints=" + args[0],
                "--rocketmq.simple-consumer.topic=" + PREFIX + "normal",
                "--rocketmq.simple-consumer.consumer-group=" + PREFIX + "normal",
                "--rocketmq.simple-consumer.tag=*",
                "--rocketmq.simple-consumer.request-timeout=15",
                "--spring.main.banner-mode=off", "--logging.level.root=warn");
            for (String name : names) {
                PARTS.get(name).run(beans.getBean(RocketMQClientTemplate.class), PREFIX + name);
                System.out.println("ok " + name);
            }
            Runtime.getRuntime().halt(0);
        } catch (Throwable failure) {
            System.out.print("FAILED: ");
            failure.printStackTrace(System.out);
            Runtime.getRuntime().halt(1);
        }
    }

    private static void normal(RocketMQClientTemplate template, String topic) throws Exception {
        template.syncSendNormalMessage(topic, "sync");
        CompletableFuture<SendReceipt> sent = template.asyncSendNormalMessage(topic, "async", null);
        sent.join();
        List<String> bodies = new CopyOnWriteArrayList<>();
        Check.until(Check.PATIENCE, () -> "two messages; got " + bodies, () -> {
            for (MessageView message : template.receive(32, Duration.ofMinutes(10))) {
                bodies.add(text(message));
                template.ack(message);
            }
            return bodies.size() >= 2;
        });
        Check.equal("bodies", List.of("async", "sync"), bodies.stream().sorted().toList());
    }

    private static void retry(RocketMQClientTemplate template, String topic) throws Exception {
        template.syncSendNormalMessage(topic + ":other", "unwanted");
        template.syncSendNormalMessage(topic + ":wanted", "flaky");
        expect(topic, List.of("flaky 1", "flaky 2"));
    }

    private static void fifo(RocketMQClientTemplate template, String topic) throws Exception {
        List<String> steps = IntStream.range(0, 10).mapToObj(i -> "step" + i).toList();
        steps.forEach(step -> template.syncSendFifoMessage(topic, step, "order-7"));
        expect(topic, steps.stream().map(step -> step + " 1").toList());
    }

    private static void delay(RocketMQClientTemplate template, String topic) throws Exception {
        long start = System.currentTimeMillis();
        template.syncSendDelayMessage(topic, "later", Duration.ofSeconds(2));
        expect(topic, List.of("later 1"));
        // RocketMQ keeps time in whole seconds.
        Check.that(System.currentTimeMillis() >= start + 1000, "it came early");
    }

    private static void transaction(RocketMQClientTemplate template, String topic) throws Exception {
        template.sendMessageInTransaction(topic, "rolled back").getTransaction().rollback();
        template.sendMessageInTransaction(topic, "committed").getTransaction().commit();
        expect(topic, List.of("committed 1"));
        template.sendMessageInTransaction(topic, "checked");
        expect(topic, List.of("committed 1", "checked 1"));
    }

    private static void expect(String topic, List<String> wanted) throws Exception {
        Check.until(Check.PATIENCE, () -> wanted + "; got " + ATTEMPTS,
            () -> attempts(topic).size() >= wanted.size());
        Check.equal("attempts", wanted, attempts(topic));
    }

    private static List<String> attempts(String topic) {
        return ATTEMPTS.stream().filter(attempt -> attempt.startsWith(topic + " "))
            .map(attempt -> attempt.substring(topic.length() + 1)).toList();
    }

    private static String text(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }
}
