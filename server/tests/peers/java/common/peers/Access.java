package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** The account billing may use the topic orders and the group billing, and not the topic secrets. */
final class Access {
    static final Map<String, Scenario> SCENARIOS = Map.of("accounts", Access::accounts);
    private static final int NO_PERMISSION = 16;

    private Access() {
    }

    static RPCHook signer(String accessKey, String secretKey) {
        return new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
    }

    private static void accounts(Clients clients) throws Exception {
        RPCHook billing = signer("billing", "billing-secret");
        send(clients, billing, "orders");
        Inbox inbox = new Inbox();
        var consumer = new DefaultMQPushConsumer("billing", billing, new AllocateMessageQueueAveragely());
        consumer.setNamesrvAddr(clients.nameServer);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe("orders", "*");
        consumer.registerMessageListener(inbox);
        consumer.start();
        inbox.await(Check.PATIENCE, List.of(clients.topic));

        refused(clients, billing, "secrets", "lacks pub");
        refused(clients, signer("billing", "another-secret"), "orders", "signature is not");
        refused(clients, null, "orders", "not signed");
    }

    private static void refused(Clients clients, RPCHook signer, String topic,
            String cause) throws Exception {
        var refusal = Check.refused("a send", MQBrokerException.class, () -> send(clients, signer, topic));
        Check.equal("code", NO_PERMISSION, refusal.getResponseCode());
        Check.that(refusal.getErrorMessage().toLowerCase().contains(cause), refusal.getErrorMessage());
    }

    private static Object send(Clients clients, RPCHook signer, String topic) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("shop", signer);
        producer.setNamesrvAddr(clients.nameServer);
        producer.setSendMsgTimeout(Clients.TIMEOUT_MILLIS);
        producer.start();
        Message message = new Message(topic, clients.topic.getBytes(UTF_8));
        return Clients.stored(producer.send(message, new MessageQueue(topic, "broker-a", 0)));
    }
}
