package peers;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The ways to send, and what must come out at the other end. */
final class Sending {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "sync", Sending::sync,
        "async", Sending::async,
        "one-way", Sending::oneWay,
        "batch", Sending::batch,
        "large-bodies", Sending::largeBodies,
        "non-ascii", Sending::nonAscii,
        "vip-channel", Sending::vipChannel,
        "illegal-message", Sending::illegalMessage);

    private static final int ILLEGAL_MESSAGE = 13;

    private Sending() {
    }

    private static void sync(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(4);
        long start = System.currentTimeMillis();
        List<SendResult> results = new ArrayList<>();
        for (int i = 0; i < 20; i++) {
            Message message = clients.message(Integer.toString(i));
            message.setFlag(i);
            SendResult result = Clients.stored(clients.producer.send(message, queues.get(i % 4)));
            Check.equal("queue", queues.get(i % 4), result.getMessageQueue());
            Check.equal("queue offset", (long) i / 4, result.getQueueOffset());
            results.add(result);
        }

        Set<Integer> seen = new HashSet<>();
        for (MessageExt got : clients.consume().await(20)) {
            int i = Integer.parseInt(Inbox.text(got));
            SendResult sent = results.get(i);
            Check.that(seen.add(i), "message " + i + " came twice");
            Check.equal("topic", clients.topic, got.getTopic());
            Check.equal("flag", i, got.getFlag());
            Check.equal("unique key", sent.getMsgId(), got.getMsgId());
            Check.equal("offset id", sent.getOffsetMsgId(), ((MessageClientExt) got).getOffsetMsgId());
            Check.equal("queue", i % 4, got.getQueueId());
            Check.equal("queue offset", sent.getQueueOffset(), got.getQueueOffset());
            Check.equal("store host", "/" + clients.brokerAddress(), got.getStoreHost().toString());
            Check.equal("reconsume times", 0, got.getReconsumeTimes());
            Check.that(start <= got.getBornTimestamp() && got.getBornTimestamp() <= got.getStoreTimestamp()
                && got.getStoreTimestamp() <= System.currentTimeMillis(), "times out of order in " + got);
        }
        for (MessageQueue queue : queues) {
            Check.equal("first offset", 0L, clients.admin().minOffset(queue));
            Check.equal("end offset", 5L, clients.admin().maxOffset(queue));
        }
    }

    private static void async(Clients clients) throws Exception {
        clients.createTopic(4);
        List<String> bodies = new ArrayList<>();
        List<CompletableFuture<SendResult>> answers = new ArrayList<>();
        for (int i = 0; i < 200; i++) {
            CompletableFuture<SendResult> answer = new CompletableFuture<>();
            bodies.add("m" + i);
            answers.add(answer);
            clients.producer.send(clients.message("m" + i), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    answer.complete(result);
                }

                @Override
                public void onException(Throwable failure) {
                    answer.completeExceptionally(failure);
                }
            });
        }
        Set<String> places = new HashSet<>();
        for (CompletableFuture<SendResult> answer : answers) {
            SendResult result = Clients.stored(answer.get(Check.PATIENCE.toSeconds(), TimeUnit.SECONDS));
            String place = result.getMessageQueue().getQueueId() + ":" + result.getQueueOffset();
            Check.that(places.add(place), "two messages were given the place " + place);
        }
        clients.consume().expect(bodies);
    }

    private static void oneWay(Clients clients) throws Exception {
        clients.createTopic(4);
        List<String> bodies = new ArrayList<>();
        for (int i = 0; i < 50; i++) {
            bodies.add("m" + i);
            clients.producer.sendOneway(clients.message("m" + i));
        }
        clients.consume().expect(bodies);
    }

    private static void batch(Clients clients) throws Exception {
        clients.createTopic(1);
        clients.send(clients.message("before"));
        List<Message> batch = new ArrayList<>();
        for (int i = 0; i < 10; i++) {
            Message message = clients.message("m" + i);
            message.setTags("tag" + i);
            message.setFlag(i);
            message.putUserProperty("place", "p" + i);
            batch.add(message);
        }
        SendResult result = Clients.stored(clients.producer.send(batch));
        Check.equal("the batch's first offset", 1L, result.getQueueOffset());
        Check.equal("the offset after it", 11L, clients.send(clients.message("after")).getQueueOffset());

        String[] uniqueKeys = result.getMsgId().split(",");
        String[] offsetIds = result.getOffsetMsgId().split(",");
        Check.equal("offset ids", 10, offsetIds.length);
        List<MessageExt> received = clients.consume().await(12);
        for (int i = 0; i < 10; i++) {
            MessageExt got = received.get(i + 1);
            Check.equal("body", "m" + i, Inbox.text(got));
            Check.equal("tag", "tag" + i, got.getTags());
            Check.equal("flag", i, got.getFlag());
            Check.equal("property", "p" + i, got.getUserProperty("place"));
            // Client 5 gives the batch a key as well, and RocketMQ lets that hide each message's own.
            Check.that(got.getMsgId().equals(uniqueKeys[i]) || !Version.NAME.equals("java4")
                && got.getMsgId().equals(received.get(i == 0 ? 2 : 1).getMsgId()), "unique key of " + got);
            Check.equal("offset id", offsetIds[i], ((MessageClientExt) got).getOffsetMsgId());
        }
    }

    /** The client compresses both. The first shrinks to little, and the second not at all. */
    private static void largeBodies(Clients clients) throws Exception {
        clients.createTopic(1);
        byte[] regular = new byte[1 << 20];
        Arrays.fill(regular, (byte) 'x');
        byte[] noise = noise(3 << 20);
        clients.send(new Message(clients.topic, regular));
        clients.send(new Message(clients.topic, noise));

        List<MessageExt> got = clients.consume().await(2);
        Check.that(Arrays.equals(regular, got.get(0).getBody()), "the regular body changed");
        Check.that(got.get(0).getStoreSize() < regular.length / 10, "it was not stored compressed");
        Check.that(Arrays.equals(noise, got.get(1).getBody()), "the random body changed");
    }

    /** The tag has a surrogate pair, because tags are filtered by a hash over UTF-16 units. */
    private static void nonAscii(Clients clients) throws Exception {
        clients.createTopic(1);
        String tag = "订单🚀";
        String awkward = "é \"quoted\" back\\slash\ttab\nline 𝄞";
        Message other = clients.message("other");
        other.setTags("订单");
        clients.send(other);
        Message message = clients.message("тело");
        message.setTags(tag);
        message.setKeys(List.of("ключ", "鍵"));
        message.putUserProperty("名前", awkward);
        clients.send(message);

        MessageExt got = clients.consume(clients.pushConsumer(clients.group), tag).await(1).get(0);
        Check.equal("body", "тело", Inbox.text(got));
        Check.equal("tag", tag, got.getTags());
        Check.equal("keys", "ключ 鍵", got.getKeys());
        Check.equal("property", awkward, got.getUserProperty("名前"));
    }

    private static void vipChannel(Clients clients) throws Exception {
        List<MessageQueue> queues = clients.createTopic(1);
        DefaultMQProducer producer = clients.configure(new DefaultMQProducer(clients.topic + "-vip"));
        producer.setVipChannelEnabled(true);
        producer.setSendMessageWithVIPChannel(true);
        producer.start();
        Clients.stored(producer.send(clients.message("vip")));

        var consumer = clients.pushConsumer(clients.group);
        consumer.setVipChannelEnabled(true);
        MessageExt got = clients.consume(consumer, "*").await(1).get(0);
        Check.equal("body", "vip", Inbox.text(got));
        Check.equal("store host", "/" + clients.brokerAddress(), got.getStoreHost().toString());
        consumer.shutdown();
        clients.awaitCommitted(queues, 1);
    }

    private static void illegalMessage(Clients clients) throws Exception {
        clients.createTopic(1);
        // Otherwise the client would refuse it first.
        clients.producer.setMaxMessageSize(8 << 20);
        clients.producer.setCompressMsgBodyOverHowmuch(8 << 20);
        Message longBody = new Message(clients.topic, new byte[5 << 20]);
        Message longProperties = clients.message("long properties");
        longProperties.putUserProperty("long", "x".repeat(32_767));
        for (Message message : List.of(longBody, longProperties)) {
            var refusal = Check.refused("an oversized message", MQBrokerException.class,
                () -> clients.producer.send(message));
            Check.equal("code of " + refusal.getErrorMessage(), ILLEGAL_MESSAGE, refusal.getResponseCode());
        }

        Check.equal("the next offset", 0L, clients.send(clients.message("legal")).getQueueOffset());
        clients.consume().expect(List.of("legal"));
    }

    private static byte[] noise(int length) {
        byte[] bytes = new byte[length];
        new Random(1).nextBytes(bytes);
        return bytes;
    }
}
