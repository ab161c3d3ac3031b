package peers;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Transactional messages. The broker must check back within seconds. */
final class Transactions {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "commit-rollback", clients -> run(clients, Map.of(
            "committed", List.of(COMMIT_MESSAGE),
            "rolled back", List.of(ROLLBACK_MESSAGE))),
        "check-back", clients -> run(clients, Map.of(
            "committed when asked", List.of(UNKNOW, COMMIT_MESSAGE),
            "rolled back when asked", List.of(UNKNOW, ROLLBACK_MESSAGE),
            "committed when asked again", List.of(UNKNOW, UNKNOW, COMMIT_MESSAGE))));

    private Transactions() {
    }

    /** Sends each body. Its first answer ends the local transaction, and the rest go to check-backs. */
    private static void run(Clients clients, Map<String, List<LocalTransactionState>> plan) throws Exception {
        clients.createTopic(1);
        Inbox inbox = clients.consume();
        clients.send(clients.message("first"));
        inbox.await(1);

        Map<String, Queue<LocalTransactionState>> answers = new HashMap<>();
        plan.forEach((body, states) -> answers.put(body, new ConcurrentLinkedQueue<>(states)));
        Inbox checked = new Inbox();
        Queue<String> early = new ConcurrentLinkedQueue<>();
        TransactionMQProducer producer = clients.configure(new TransactionMQProducer(clients.topic + "-tx"));
        // The broker can ask only a producer that it has had a heartbeat from.
        producer.setHeartbeatBrokerInterval(500);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                String body = Inbox.text(message);
                LocalTransactionState answer = answers.get(body).poll();
                if (answer != null && inbox.bodies().contains(body)) {
                    early.add(body);
                }
                // RocketMQ may ask after a verdict, and would deliver a second commit too.
                return Objects.requireNonNullElse(answer, UNKNOW);
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                checked.add(List.of(message));
                return executeLocalTransaction(message, null);
            }
        });
        producer.start();

        Map<String, String> ids = new HashMap<>();
        for (String body : plan.keySet()) {
            Message message = clients.message(body);
            message.setKeys("key of " + body);
            ids.put(body, Clients.stored(producer.sendMessageInTransaction(message, null)).getMsgId());
        }
        Check.until(Check.PATIENCE, () -> "check-backs; still to be answered: " + answers,
            () -> answers.values().stream().allMatch(Queue::isEmpty));
        List<String> committed =
            plan.keySet().stream().filter(body -> plan.get(body).contains(COMMIT_MESSAGE)).toList();
        inbox.await(Check.PATIENCE, committed);
        clients.send(clients.message("last"));
        inbox.await(Check.PATIENCE, List.of("last"));

        Check.equal("number of " + inbox.bodies(), committed.size() + 2, inbox.bodies().size());
        Check.equal("delivered before the verdict", List.of(), List.copyOf(early));
        for (String body : committed) {
            Check.equal("unique key", ids.get(body), inbox.find(body).getMsgId());
            Check.equal("keys", "key of " + body, inbox.find(body).getKeys());
        }
        for (String body : checked.bodies()) {
            Check.equal("topic in a check-back", clients.topic, checked.find(body).getTopic());
            Check.equal("transaction id", ids.get(body), checked.find(body).getTransactionId());
        }
    }
}
