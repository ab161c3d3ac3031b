package peers;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;

/** What the older release of the SDK lacks. */
final class Version {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "delay-recall", Version::recall,
        "plaintext", Version::plaintext);

    private Version() {
    }

    private static void recall(Clients clients) throws Exception {
        Producer producer = clients.producer();
        long due = System.currentTimeMillis() + 10_000;
        SendReceipt sent = producer.send(clients.message("recalled").setDeliveryTimestamp(due).build());
        var recall = producer.recallMessage(clients.name, sent.getRecallHandle());
        Check.equal("id", sent.getMessageId(), recall.getMessageId());
        producer.send(clients.message("kept").setDeliveryTimestamp(due + 1000).build());
        Clients.expect(clients.consumer(), List.of("kept"));
    }

    private static void plaintext(Clients clients) throws Exception {
        clients.configuration.enableSsl(false);
        Sending.normal(clients);
    }
}
