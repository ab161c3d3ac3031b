package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Push consumers that leave the sharing of queues to the broker, which tells them to pop. */
final class Popping {
    private Popping() {
    }

    static void consume(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        clients.mqadmin(List.of("setConsumeMode", "-b", clients.brokerAddress(),
            "-t", clients.topic, "-g", clients.group, "-m", "POP", "-q", "0"));
        List<String> wanted = new ArrayList<>();
        for (MessageQueue queue : queues) {
            for (String tag : List.of("other", "wanted")) {
                Message message = clients.message(tag + queue.getQueueId());
                message.setTags(tag);
                Clients.stored(clients.producer.send(message, queue));
            }
            wanted.add("wanted" + queue.getQueueId());
        }
        Inbox inbox = clients.consume(member(clients), "wanted");
        inbox.expect(wanted);
        for (MessageExt got : inbox.await(wanted.size())) {
            Check.that(got.getProperty("POP_CK") != null, "it was pulled and not popped: " + got);
        }
        clients.awaitCommitted(queues, 2);
    }

    /** The client asks for the first retry ten seconds later. */
    static void retry(Clients clients) throws Exception {
        createPopTopic(clients);
        String id = clients.send(clients.message("flaky")).getMsgId();
        clients.send(clients.message("sound"));
        List<MessageExt> attempts = new CopyOnWriteArrayList<>();
        DefaultMQPushConsumer consumer = member(clients);
        consumer.subscribe(clients.topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            attempts.addAll(batch);
            return attempts.size() == 1
                ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        Check.until(Check.PATIENCE.multipliedBy(2), () -> "a retry after " + attempts,
            () -> attempts.size() >= 3);
        Check.equal("attempts", List.of("flaky 0", "sound 0", "flaky 1"),
            attempts.stream().map(got -> Inbox.text(got) + " " + got.getReconsumeTimes()).toList());
        Check.equal("topic", clients.topic, attempts.get(2).getTopic());
        Check.equal("id", id, attempts.get(2).getMsgId());
    }

    static void moreMembersThanQueues(Clients clients) throws Exception {
        createPopTopic(clients);
        List<Inbox> inboxes = new ArrayList<>();
        for (int i = 0; i < 3; i++) {
            inboxes.add(clients.consume(member(clients), "*"));
        }
        List<String> sent = new ArrayList<>();
        Check.until("each of three members to get a message of the one queue", () -> {
            sent.add("m" + sent.size());
            clients.send(clients.message(sent.get(sent.size() - 1)));
            return inboxes.stream().noneMatch(inbox -> inbox.bodies().isEmpty());
        });
        Check.until("every message", () -> received(inboxes).size() >= sent.size());
        Check.equal("bodies", sent.stream().sorted().toList(), received(inboxes));
    }

    private static List<String> received(List<Inbox> inboxes) {
        return inboxes.stream().flatMap(inbox -> inbox.bodies().stream()).sorted().toList();
    }

    private static void createPopTopic(Clients clients) throws Exception {
        clients.createTopic(1);
        clients.api().setMessageRequestMode(clients.brokerAddress(), clients.topic, clients.group,
            MessageRequestMode.POP, 0, Clients.TIMEOUT_MILLIS);
    }

    private static DefaultMQPushConsumer member(Clients clients) {
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        consumer.setClientRebalance(false);
        return consumer;
    }
}
