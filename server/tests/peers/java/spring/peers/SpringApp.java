package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** A Spring Boot application. The broker's first delay level must be 1 second. */
@SpringBootApplication(proxyBeanMethods = false)
public class SpringApp {
    private static final String RUN = Long.toString(System.currentTimeMillis(), 36);
    private static final String EVENTS = "spring-events-" + RUN;
    private static final String STEPS = "spring-steps-" + RUN;

    private static final Map<String, Part> PARTS = Map.of(
        "plain", SpringApp::plain,
        "ordered", SpringApp::ordered,
        "delayed", SpringApp::delayed,
        "transactional", SpringApp::transactional);

    private interface Part {
        void run(RocketMQTemplate template, ApplicationContext beans) throws Exception;
    }

    /** Travels as JSON. */
    public record Step(int order, int number) {
    }

    @Component
    @RocketMQMessageListener(topic = "spring-events-${run}", consumerGroup = "spring-events-${run}",
        selectorExpression = "wanted", instanceName = "events")
    static class Events implements RocketMQListener<String> {
        final Map<String, Long> arrivals = new ConcurrentHashMap<>();

        @Override
        public void onMessage(String body) {
            arrivals.putIfAbsent(body, System.currentTimeMillis());
        }

        long await(String body) throws Exception {
            Check.until(Check.PATIENCE, () -> body + "; got " + arrivals, () -> arrivals.containsKey(body));
            return arrivals.get(body);
        }
    }

    @Component
    @RocketMQMessageListener(topic = "spring-steps-${run}", consumerGroup = "spring-steps-${run}",
        consumeMode = ConsumeMode.ORDERLY, instanceName = "steps")
    static class Steps implements RocketMQListener<Step> {
        final List<Step> received = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(Step step) {
            received.add(step);
        }
    }

    @RocketMQTransactionListener
    static class Verdicts implements RocketMQLocalTransactionListener {
        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object verdict) {
            return (RocketMQLocalTransactionState) verdict;
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return new String((byte[]) message.getPayload(), UTF_8).equals("checked")
                ? RocketMQLocalTransactionState.COMMIT : RocketMQLocalTransactionState.UNKNOWN;
        }
    }

    public static void main(String[] args) {
        List<String> names = List.of(args).subList(Math.min(1, args.length), args.length);
        if (names.isEmpty() || !PARTS.keySet().containsAll(names)) {
            System.err.println("usage: peers.SpringApp NAME_SERVER SCENARIO...");
            System.err.println("scenarios: " + String.join(" ", PARTS.keySet()));
            System.exit(2);
        }
        try {
            createTopics(args[0]);
            ApplicationContext beans = SpringApplication.run(SpringApp.class, "--run=" + RUN,
                "--rocketmq.name-server=" + args[0], "--rocketmq.producer.group=spring-" + RUN,
                "--rocketmq.producer.send-message-timeout=15000",
                "--spring.main.banner-mode=off", "--logging.level.root=warn");
            for (String name : names) {
                PARTS.get(name).run(beans.getBean(RocketMQTemplate.class), beans);
                System.out.println("ok " + name);
            }
            Runtime.getRuntime().halt(0);
        } catch (Throwable failure) {
            System.out.print("FAILED: ");
            failure.printStackTrace(System.out);
            Runtime.getRuntime().halt(1);
        }
    }

    private static void plain(RocketMQTemplate template, ApplicationContext beans) throws Exception {
        Events events = beans.getBean(Events.class);
        template.convertAndSend(EVENTS + ":other", "unwanted");
        template.convertAndSend(EVENTS + ":wanted", "plain");
        events.await("plain");
        Check.that(!events.arrivals.containsKey("unwanted"), "the wrong tag was delivered");
    }

    private static void ordered(RocketMQTemplate template, ApplicationContext beans) throws Exception {
        List<Step> sent = new ArrayList<>();
        for (int i = 0; i < 30; i++) {
            sent.add(new Step(i % 3, i));
            template.syncSendOrderly(STEPS, sent.get(i), Integer.toString(i % 3));
        }
        List<Step> received = beans.getBean(Steps.class).received;
        Check.until(Check.PATIENCE, () -> "30 steps; got " + received, () -> received.size() >= sent.size());
        for (int order : List.of(0, 1, 2)) {
            Check.equal("steps", sent.stream().filter(step -> step.order == order).toList(),
                received.stream().filter(step -> step.order == order).toList());
        }
    }

    private static void delayed(RocketMQTemplate template, ApplicationContext beans) throws Exception {
        Events events = beans.getBean(Events.class);
        long start = System.currentTimeMillis();
        template.syncSend(EVENTS + ":wanted", MessageBuilder.withPayload("level").build(), 15_000, 1);
        template.syncSendDelayTimeMills(EVENTS + ":wanted", "timer", 1500);
        Check.that(events.await("level") >= start + 1000, "the delay level was early");
        Check.that(events.await("timer") >= start + 1500, "the timer was early");
    }

    private static void transactional(RocketMQTemplate template, ApplicationContext beans) throws Exception {
        Events events = beans.getBean(Events.class);
        Map.of("committed", RocketMQLocalTransactionState.COMMIT,
            "rolled back", RocketMQLocalTransactionState.ROLLBACK,
            "checked", RocketMQLocalTransactionState.UNKNOWN).forEach((body, verdict) ->
            template.sendMessageInTransaction(
                EVENTS + ":wanted", MessageBuilder.withPayload(body).build(), verdict));
        events.await("committed");
        // The broker can ask only a producer that it has had a heartbeat from; the next may be 30 s off.
        heartbeat(template.getProducer());
        events.await("checked");
        Check.that(!events.arrivals.containsKey("rolled back"), "a rolled-back message was delivered");
    }

    private static void heartbeat(DefaultMQProducer producer) {
        MQClientManager.getInstance().getOrCreateMQClientInstance(producer)
            .sendHeartbeatToAllBrokerWithLock();
    }

    /** A listener whose topic is missing at start looks again only 30 seconds later. */
    @SuppressWarnings("deprecation")
    private static void createTopics(String nameServer) throws Exception {
        DefaultMQProducer admin = new DefaultMQProducer("spring-admin");
        admin.setNamesrvAddr(nameServer);
        admin.start();
        for (String topic : List.of(EVENTS, STEPS)) {
            admin.createTopic("TBW102", topic, 4, null);
            Check.until("a route to " + topic, () -> {
                try {
                    return admin.fetchPublishMessageQueues(topic).size() == 4;
                } catch (MQClientException notYet) {
                    return false;
                }
            });
        }
    }
}
