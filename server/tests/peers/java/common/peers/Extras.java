package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** What clients build on top of plain messages. */
final class Extras {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "request-reply", Extras::requestReply,
        "trace", Extras::trace,
        "namespaces", Extras::namespaces);

    private Extras() {
    }

    private static void requestReply(Clients clients) throws Exception {
        clients.createTopic(1);
        Inbox requests = clients.consume();
        DefaultMQProducer asker = clients.configure(new DefaultMQProducer(clients.topic + "-asker"));
        asker.start();

        // Client 5.3.3's blocking request gives up as soon as the request is sent, with any broker.
        CompletableFuture<Message> one = Version.NAME.equals("java4")
            ? askAndBlock(asker, clients.message("one")) : ask(asker, clients.message("one"));
        requests.await(1);
        CompletableFuture<Message> two = ask(asker, clients.message("two"));
        requests.expect(List.of("one", "two"));

        for (String body : List.of("two", "one")) {
            clients.send(MessageUtil.createReplyMessage(requests.find(body), ("re " + body).getBytes(UTF_8)));
        }
        long seconds = Check.PATIENCE.toSeconds();
        Check.equal("reply", "re one", Inbox.text(one.get(seconds, TimeUnit.SECONDS)));
        Check.equal("reply", "re two", Inbox.text(two.get(seconds, TimeUnit.SECONDS)));
    }

    private static CompletableFuture<Message> askAndBlock(DefaultMQProducer asker, Message request) {
        CompletableFuture<Message> answer = new CompletableFuture<>();
        new Thread(() -> {
            try {
                answer.complete(asker.request(request, Check.PATIENCE.toMillis()));
            } catch (Exception e) {
                answer.completeExceptionally(e);
            }
        }).start();
        return answer;
    }

    private static CompletableFuture<Message> ask(DefaultMQProducer asker, Message request) throws Exception {
        CompletableFuture<Message> answer = new CompletableFuture<>();
        asker.request(request, new RequestCallback() {
            @Override
            public void onSuccess(Message reply) {
                // Client 5 also calls this when the request has merely been sent.
                if (reply != null) {
                    answer.complete(reply);
                }
            }

            @Override
            public void onException(Throwable failure) {
                answer.completeExceptionally(failure);
            }
        }, Check.PATIENCE.toMillis());
        return answer;
    }

    private static void trace(Clients clients) throws Exception {
        clients.createTopic(1);
        DefaultMQProducer producer = clients.configure(new DefaultMQProducer(clients.topic, true, null));
        producer.start();
        String id = Clients.stored(producer.send(clients.message("traced"))).getMsgId();
        var consumer = clients.configure(new DefaultMQPushConsumer(clients.group, true, null));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        clients.consume(consumer, "*").expect(List.of("traced"));

        // A trace message holds records that end in U+0002, with fields that end in U+0001.
        Inbox traces = clients.read("RMQ_SYS_TRACE_TOPIC");
        Check.until(Check.PATIENCE, () -> "three steps of " + id + "; got " + traces.bodies(),
            () -> traces.bodies().stream()
                .flatMap(body -> Arrays.stream(body.split("\u0002")))
                .filter(step -> step.contains(id))
                .map(step -> step.split("\u0001")[0])
                .toList().containsAll(List.of("Pub", "SubBefore", "SubAfter")));
    }

    /** The same topic and group names, in two namespaces. */
    private static void namespaces(Clients clients) throws Exception {
        List<String> namespaces = List.of("east", "west");
        for (String namespace : namespaces) {
            clients.createTopic(namespace + "%" + clients.topic, 1);
            DefaultMQProducer producer = clients.configure(new DefaultMQProducer(clients.topic));
            Version.namespace(producer, namespace);
            producer.start();
            Clients.stored(producer.send(clients.message(namespace)));
        }
        for (String namespace : namespaces) {
            DefaultMQPushConsumer consumer = clients.pushConsumer(clients.group);
            Version.namespace(consumer, namespace);
            Inbox inbox = clients.consume(consumer, "*");
            inbox.expect(List.of(namespace));
            Check.equal("topic", clients.topic, inbox.find(namespace).getTopic());
            String retries = "%RETRY%" + namespace + "%" + clients.group;
            Check.until(retries, () -> clients.routedQueues(retries) == 1);
        }
        Check.equal("queues outside the namespaces", 0, clients.routedQueues(clients.topic));
    }
}
