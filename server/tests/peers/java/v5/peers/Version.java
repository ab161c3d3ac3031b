package peers;

import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.body.UnlockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.heartbeat.MessageModel;

/** What is written differently for client 5. */
final class Version {
    static final String NAME = "java5";
    static final String MQADMIN = "mqadmin";
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "timers", Timers::deliver,
        "timer-cancel", Timers::cancel,
        "timer-recall", Timers::recall,
        "pop", Popping::consume,
        "pop-retry", Popping::retry,
        "pop-members", Popping::moreMembersThanQueues,
        "to-grpc", Exchange::write,
        "from-grpc", Exchange::read,
        "reset-to-offset", clients -> Resets.offline(clients,
            time -> List.of("-s", "0", "-b", clients.brokerAddress(), "-q", "0", "-o", "2")));

    private Version() {
    }

    static void broadcast(DefaultMQPushConsumer consumer) {
        consumer.setMessageModel(MessageModel.BROADCASTING);
    }

    static void commit(DefaultLitePullConsumer consumer) {
        consumer.commit();
    }

    @SuppressWarnings("deprecation")
    static void namespace(ClientConfig client, String namespace) {
        client.setNamespace(namespace);
    }

    /** Returns the queues that were granted. */
    static Set<MessageQueue> lock(Clients clients, String group, String client, Set<MessageQueue> queues)
        throws Exception {
        LockBatchRequestBody body = new LockBatchRequestBody();
        body.setConsumerGroup(group);
        body.setClientId(client);
        body.setMqSet(queues);
        return clients.api().lockBatchMQ(clients.brokerAddress(), body, Clients.TIMEOUT_MILLIS);
    }

    static void unlock(Clients clients, String group, String client, Set<MessageQueue> queues)
        throws Exception {
        UnlockBatchRequestBody body = new UnlockBatchRequestBody();
        body.setConsumerGroup(group);
        body.setClientId(client);
        body.setMqSet(queues);
        clients.api().unlockBatchMQ(clients.brokerAddress(), body, Clients.TIMEOUT_MILLIS, false);
    }

    static void deleteRoute(Clients clients) throws Exception {
        clients.api().deleteTopicInNameServer(
            clients.nameServer, "DefaultCluster", clients.topic, Clients.TIMEOUT_MILLIS);
    }
}
