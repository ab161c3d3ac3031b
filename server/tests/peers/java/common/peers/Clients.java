package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** One scenario's clients, with a topic and a group that nothing else uses. */
final class Clients {
    static final int TIMEOUT_MILLIS = 15_000;
    private static final String TEMPLATE_TOPIC = "TBW102";
    private static final int NO_SUCH_TOPIC = 17;

    final String nameServer;
    final String topic;
    final String group;
    /** Started, and with default settings. */
    final DefaultMQProducer producer;
    private final AtomicInteger instances = new AtomicInteger();

    Clients(String nameServer, String scenario) throws MQClientException {
        this.nameServer = nameServer;
        topic = Version.NAME + "-" + scenario + "-" + Long.toString(System.currentTimeMillis(), 36);
        group = topic + "-group";
        producer = configure(new DefaultMQProducer(topic + "-producer"));
        producer.start();
    }

    /** Gives a client its own id and connections, as if it were a process of its own. */
    <T extends ClientConfig> T configure(T client) {
        client.setNamesrvAddr(nameServer);
        client.setInstanceName(topic + "-" + instances.incrementAndGet());
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        client.setPullTimeDelayMillsWhenException(200);
        if (client instanceof DefaultMQProducer sender) {
            sender.setSendMsgTimeout(TIMEOUT_MILLIS);
            // A retry would hide a refusal.
            sender.setRetryTimesWhenSendFailed(0);
            sender.setRetryTimesWhenSendAsyncFailed(0);
        }
        String accessKey = System.getenv("ACCESS_KEY");
        if (accessKey != null) {
            MQClientManager.getInstance()
                .getOrCreateMQClientInstance(client, Access.signer(accessKey, System.getenv("SECRET_KEY")));
        }
        return client;
    }

    /**
     * Not yet started. It has one thread and so sees each queue in order: once a queue's last
     * message has come, an earlier one that has not come never will.
     */
    DefaultMQPushConsumer pushConsumer(String consumerGroup) {
        DefaultMQPushConsumer consumer = configure(new DefaultMQPushConsumer(consumerGroup));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        return consumer;
    }

    /** Not yet started. */
    DefaultLitePullConsumer litePullConsumer() {
        DefaultLitePullConsumer consumer = configure(new DefaultLitePullConsumer(group));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        return consumer;
    }

    /** Starts a consumer on the scenario's topic. */
    Inbox consume(DefaultMQPushConsumer consumer, String tags) throws MQClientException {
        Inbox inbox = new Inbox();
        consumer.subscribe(topic, tags);
        consumer.registerMessageListener(inbox);
        consumer.start();
        return inbox;
    }

    Inbox consume() throws MQClientException {
        return consume(pushConsumer(group), "*");
    }

    /** Starts a consumer, of another group, on another topic. */
    Inbox read(String otherTopic) throws MQClientException {
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = pushConsumer(group + "-reader");
        consumer.subscribe(otherTopic, "*");
        consumer.registerMessageListener(inbox);
        consumer.start();
        return inbox;
    }

    Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    SendResult send(Message message) throws Exception {
        return stored(producer.send(message));
    }

    static SendResult stored(SendResult result) {
        Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    /** Sends one message to each queue, and returns the bodies. */
    List<String> sendRound(List<MessageQueue> queues, String label) throws Exception {
        List<String> bodies = new ArrayList<>();
        for (MessageQueue queue : queues) {
            String body = label + "@" + queue.getQueueId();
            stored(producer.send(message(body), queue));
            bodies.add(body);
        }
        return bodies;
    }

    /** Sends messages whose store times lie some milliseconds apart, and returns the bodies. */
    List<String> sendSpaced(int count) throws Exception {
        List<String> bodies = new ArrayList<>();
        for (int i = 0; i < count; i++) {
            bodies.add("m" + i);
            send(message("m" + i));
            Thread.sleep(5);
        }
        return bodies;
    }

    List<MessageQueue> createTopic(int queues) throws Exception {
        return createTopic(topic, queues);
    }

    List<MessageQueue> createTopic(String name, int queues) throws Exception {
        TopicConfig config = new TopicConfig(name, queues, queues, 6);
        api().createTopic(brokerAddress(), TEMPLATE_TOPIC, config, TIMEOUT_MILLIS);
        Check.until("a route to " + queues + " queues of " + name, () -> routedQueues(name) == queues);
        return producer.fetchPublishMessageQueues(name);
    }

    /** The number of queues that the name server tells of; 0 if it does not know the topic. */
    int routedQueues(String name) throws Exception {
        try {
            var route = api().getTopicRouteInfoFromNameServer(name, TIMEOUT_MILLIS);
            return route.getQueueDatas().get(0).getWriteQueueNums();
        } catch (MQClientException e) {
            if (e.getResponseCode() == NO_SUCH_TOPIC) {
                return 0;
            }
            throw e;
        }
    }

    /** Waits until the broker holds this offset for the scenario's group in each queue. */
    void awaitCommitted(List<MessageQueue> queues, long offset) throws Exception {
        RemoteBrokerOffsetStore store = new RemoteBrokerOffsetStore(instance(), group);
        for (MessageQueue queue : queues) {
            Check.until("offset " + offset + " to be committed in " + queue,
                () -> store.readOffset(queue, ReadOffsetType.READ_FROM_STORE) == offset);
        }
    }

    String brokerAddress() throws Exception {
        var route = api().getTopicRouteInfoFromNameServer(TEMPLATE_TOPIC, TIMEOUT_MILLIS);
        return route.getBrokerDatas().get(0).selectBrokerAddr();
    }

    /** The client's own encoders for the requests that have no place in its producers and consumers. */
    MQClientAPIImpl api() {
        return instance().getMQClientAPIImpl();
    }

    void mqadmin(List<String> arguments) throws Exception {
        String script = System.getenv("STOCK");
        Check.that(script != null, "set STOCK to the path of server/tests/peers/stock");
        List<String> command = new ArrayList<>(
            List.of(script, Version.MQADMIN, System.getProperty("user.home") + "/" + topic, nameServer));
        command.addAll(arguments);
        Process mqadmin = new ProcessBuilder(command).redirectErrorStream(true).start();
        String output = new String(mqadmin.getInputStream().readAllBytes(), UTF_8);
        // It exits with 0 after most failures.
        Check.that(mqadmin.waitFor() == 0 && !output.contains("Exception"), "mqadmin failed:\n" + output);
    }

    MQAdminImpl admin() {
        return instance().getMQAdminImpl();
    }

    private MQClientInstance instance() {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(producer);
    }
}
