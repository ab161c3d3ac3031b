package peers;

import java.util.Map;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.protocol.heartbeat.MessageModel;

/** What is written differently for client 4.9. */
final class Version {
    static final String NAME = "java4";
    static final Map<String, Scenario> SCENARIOS = Map.of();

    private Version() {
    }

    static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    static void commit(DefaultLitePullConsumer consumer) {
        consumer.commitSync();
    }

    static void deleteRoute(Clients clients) throws Exception {
        clients.api().deleteTopicInNameServer(
            clients.nameServer, clients.topic, "DefaultCluster", Clients.TIMEOUT_MILLIS);
    }
}
