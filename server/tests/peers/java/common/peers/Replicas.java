package peers;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Sends and consumes in order while the test changes the leader, until the file UNTIL exists. */
final class Replicas {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "switches", clients -> new Replicas(clients, false).run(),
        "failovers", clients -> new Replicas(clients, true).run());
    private static final int QUEUES = 4;

    private final Clients clients;
    private final boolean maySendsFail;
    /** The body at each queue and offset, by an acknowledgement or by a delivery. */
    private final Map<String, String> places = new ConcurrentHashMap<>();
    private final Set<String> consumed = ConcurrentHashMap.newKeySet();
    private final Set<String> breaches = ConcurrentHashMap.newKeySet();

    private Replicas(Clients clients, boolean maySendsFail) {
        this.clients = clients;
        this.maySendsFail = maySendsFail;
    }

    private void run() throws Exception {
        clients.createTopic(QUEUES);
        DefaultMQProducer producer = clients.configure(new DefaultMQProducer("shop"));
        DefaultMQPushConsumer consumer = TwoBrokers.watchful(clients.pushConsumer(clients.group));
        if (maySendsFail) {
            TwoBrokers.watchful(producer).setSendMsgTimeout(1000);
        }
        consumer.subscribe(clients.topic, "*");
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> consume(batch));
        consumer.start();
        producer.start();
        Path end = Path.of(System.getenv("UNTIL"));
        for (int number = 0; !Files.exists(end); number++) {
            send(producer, "m" + number);
            if (number == QUEUES) {
                System.out.println("sending");
            }
            Thread.sleep(10);
        }
        // A pull that waits at a leader that was cut off takes half a minute to time out.
        Check.until(Check.PATIENCE.multipliedBy(3),
            () -> places.size() + " messages; got " + consumed.size(),
            () -> consumed.containsAll(places.keySet()));
        Check.equal("breaches", Set.of(), breaches);
        System.out.println(consumed.size() + " messages");
    }

    private void send(DefaultMQProducer producer, String body) throws Exception {
        try {
            SendResult sent = Clients.stored(producer.send(clients.message(body)));
            place(sent.getMessageQueue().getQueueId() + "@" + sent.getQueueOffset(), body);
        } catch (MQClientException | MQBrokerException | RemotingException e) {
            if (!maySendsFail) {
                throw e;
            }
        }
    }

    private ConsumeOrderlyStatus consume(List<MessageExt> batch) {
        for (MessageExt message : batch) {
            String queue = message.getQueueId() + "@";
            long offset = message.getQueueOffset();
            if (offset > 0 && !consumed.contains(queue + (offset - 1))) {
                breaches.add(queue + offset + " came before the message ahead of it");
            }
            place(queue + offset, Inbox.text(message));
            consumed.add(queue + offset);
        }
        return ConsumeOrderlyStatus.SUCCESS;
    }

    private void place(String place, String body) {
        String other = places.putIfAbsent(place, body);
        if (other != null && !other.equals(body)) {
            breaches.add(place + " is both " + other + " and " + body);
        }
    }
}
