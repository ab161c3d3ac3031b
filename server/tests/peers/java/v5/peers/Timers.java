package peers;

import java.util.List;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;

/** Delivery at any time. */
final class Timers {
    private static final int ILLEGAL_MESSAGE = 13;

    interface Canceller {
        void cancel(SendResult timer, long dueMillis) throws Exception;
    }

    private Timers() {
    }

    static void deliver(Clients clients) throws Exception {
        Inbox inbox = listen(clients);
        long start = System.currentTimeMillis();
        Message seconds = clients.message("seconds");
        seconds.setDelayTimeSec(2);
        clients.send(seconds);
        Message millis = clients.message("millis");
        millis.setDelayTimeMs(1500);
        clients.send(millis);
        String id = sendAt(clients, "at", start + 2700).getMsgId();
        sendAt(clients, "past", start - 60_000);
        sendAt(clients, "tomorrow", start + 86_400_000);
        var refusal = Check.refused("a timer beyond three days", MQBrokerException.class,
            () -> sendAt(clients, "next month", start + 30 * 86_400_000L));
        Check.equal("code of " + refusal.getErrorMessage(), ILLEGAL_MESSAGE, refusal.getResponseCode());

        inbox.expect(List.of("ready", "past", "millis", "seconds", "at"));
        inbox.checkNotBefore("millis", start + 1500);
        inbox.checkNotBefore("seconds", start + 2000);
        inbox.checkNotBefore("at", start + 2700);
        Check.equal("topic", clients.topic, inbox.find("at").getTopic());
        Check.equal("unique key", id, inbox.find("at").getMsgId());
    }

    /** A second timer, due at the same time, names the first. */
    static void cancel(Clients clients) throws Exception {
        cancelOne(clients, (timer, dueMillis) -> {
            Message message = clients.message("cancellation");
            MessageAccessor.putProperty(message, "TIMER_DEL_UNIQKEY", clients.topic + "+" + timer.getMsgId());
            message.setDeliverTimeMs(dueMillis);
            clients.send(message);
        });
    }

    static void recall(Clients clients) throws Exception {
        cancelOne(clients, (timer, dueMillis) -> Check.equal("the recalled id", timer.getMsgId(),
            clients.producer.recallMessage(clients.topic, timer.getRecallHandle())));
    }

    private static void cancelOne(Clients clients, Canceller canceller) throws Exception {
        Inbox inbox = listen(clients);
        long due = System.currentTimeMillis() + 4000;
        sendAt(clients, "kept", due);
        canceller.cancel(sendAt(clients, "cancelled", due), due);
        sendAt(clients, "last", due + 1000);
        inbox.expect(List.of("ready", "kept", "last"));
    }

    private static Inbox listen(Clients clients) throws Exception {
        clients.createTopic(1);
        Inbox inbox = clients.consume();
        clients.send(clients.message("ready"));
        inbox.await(1);
        return inbox;
    }

    private static SendResult sendAt(Clients clients, String body, long dueMillis) throws Exception {
        Message message = clients.message(body);
        message.setDeliverTimeMs(dueMillis);
        return clients.send(message);
    }
}
