package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/**
 * The topic orders is on two brokers. The test stops and starts them as it sees each step printed,
 * and no send may fail meanwhile.
 */
final class TwoBrokers {
    static final Map<String, Scenario> SCENARIOS = Map.of("two-brokers", TwoBrokers::run);
    private static final String TOPIC = "orders";
    /** More than the queues of both, so that so many sends in a row reach each that is routed. */
    private static final int ROUND = 8;

    private TwoBrokers() {
    }

    private static void run(Clients clients) throws Exception {
        // A consumer takes up a new route's queues at its next rebalance, by default up to 20 s later.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        DefaultMQProducer producer = watchful(clients.configure(new DefaultMQProducer("shop")));
        producer.setRetryTimesWhenSendFailed(2);
        producer.start();
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = watchful(clients.pushConsumer(clients.group));
        consumer.subscribe(TOPIC, "*");
        consumer.registerMessageListener(inbox);
        consumer.start();

        List<String> onUllage = new ArrayList<>();
        Set<String> both = Set.of("broker-a", "ullage");
        List<Set<String>> steps = List.of(both, Set.of("broker-a"), both, Set.of("ullage"));
        for (int step = 0; step < steps.size(); step++) {
            Set<String> wanted = steps.get(step);
            List<String> round = new ArrayList<>();
            Check.until("sends to go to " + wanted, () -> {
                boolean isRouted = wanted.equals(routed(clients));
                Set<String> reached = new HashSet<>();
                round.clear();
                for (int i = 0; i < ROUND; i++) {
                    String body = Long.toString(System.nanoTime());
                    var sent = Clients.stored(producer.send(new Message(TOPIC, body.getBytes(UTF_8))));
                    String broker = sent.getMessageQueue().getBrokerName();
                    reached.add(broker);
                    round.add(body);
                    if (broker.equals("ullage")) {
                        onUllage.add(body);
                    }
                }
                return isRouted && reached.equals(wanted);
            });
            inbox.await(Check.PATIENCE, round);
            System.out.println("step " + step);
        }
        inbox.await(Check.PATIENCE, onUllage);
    }

    private static Set<String> routed(Clients clients) throws Exception {
        var route = clients.api().getTopicRouteInfoFromNameServer(TOPIC, Clients.TIMEOUT_MILLIS);
        return route.getQueueDatas().stream()
                .map(queues -> queues.getBrokerName()).collect(Collectors.toSet());
    }

    /** By default a client takes half a minute to notice a new route. */
    static <T extends ClientConfig> T watchful(T client) {
        client.setPollNameServerInterval(300);
        client.setHeartbeatBrokerInterval(500);
        return client;
    }
}
