package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Push consumers. */
final class Consuming {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "push", Consuming::push,
        "tags", Consuming::tags,
        "long-poll", Consuming::longPoll,
        "broadcast", Consuming::broadcast,
        "resume", Consuming::resume);

    private Consuming() {
    }

    /** Told to start at the end, as it is by default, a new group still reads a young topic whole. */
    private static void push(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        List<String> bodies = new ArrayList<>();
        // More than one pull returns.
        for (int i = 0; i < 40; i++) {
            bodies.addAll(clients.sendRound(queues, "m" + i));
        }
        DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
        Inbox inbox = clients.consume(consumer, "*");
        inbox.expect(bodies);
        for (MessageQueue queue : queues) {
            String suffix = "@" + queue.getQueueId();
            Check.equal("order", bodies.stream().filter(body -> body.endsWith(suffix)).toList(),
                inbox.bodies().stream().filter(body -> body.endsWith(suffix)).toList());
        }
    }

    private static void tags(Clients clients) throws Exception {
        clients.createTopic(1);
        clients.send(clients.message("untagged"));
        // "Aa" and "BB" have the same hash.
        for (String tag : List.of("red", "green", "Aa", "BB")) {
            clients.send(tagged(clients, tag));
        }
        // More unwanted messages than one pull looks at.
        List<Message> unwanted = new ArrayList<>();
        for (int i = 0; i < 1000; i++) {
            unwanted.add(tagged(clients, "green"));
        }
        Clients.stored(clients.producer.send(unwanted));
        clients.send(tagged(clients, "blue"));

        Inbox inbox = clients.consume(clients.pushConsumer(clients.group), "red || Aa||blue");
        inbox.expect(List.of("red", "Aa", "blue"));
        clients.send(tagged(clients, "green"));
        clients.send(tagged(clients, "red"));
        Check.equal("the next match", "red", Inbox.text(inbox.await(4).get(3)));
    }

    /** The broker holds an idle pull for 15 seconds, so a message that comes sooner has woken it. */
    private static void longPoll(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        Inbox inbox = clients.consume();
        inbox.expect(clients.sendRound(queues, "first"));
        // Waking pulls only at a periodic check would not get through this many in time.
        int[] round = {0};
        Check.until(Check.PROMPTLY, () -> "20 messages, one after the other; got " + round[0], () -> {
            List<MessageQueue> one = List.of(queues.get(round[0] % 4));
            inbox.await(Check.PROMPTLY, clients.sendRound(one, "m" + round[0]));
            return ++round[0] == 20;
        });
    }

    private static void broadcast(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        List<String> bodies = clients.sendRound(queues, "before");
        List<Inbox> inboxes = new ArrayList<>();
        for (int i = 0; i < 2; i++) {
            DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
            Version.broadcast(consumer);
            inboxes.add(clients.consume(consumer, "*"));
        }
        bodies.addAll(clients.sendRound(queues, "after"));
        for (Inbox inbox : inboxes) {
            inbox.expect(bodies);
        }
    }

    private static void resume(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        DefaultMQPushConsumer first = clients.pushConsumer(clients.group);
        List<String> early = clients.sendRound(queues, "early");
        clients.consume(first, "*").expect(early);
        first.shutdown();
        clients.awaitCommitted(queues, 1);

        List<String> late = clients.sendRound(queues, "late");
        clients.consume().expect(late);
        early.addAll(late);
        clients.consume(clients.pushConsumer(clients.group + "-other"), "*").expect(early);
    }

    private static Message tagged(Clients clients, String tag) {
        Message message = clients.message(tag);
        message.setTags(tag);
        return message;
    }
}
