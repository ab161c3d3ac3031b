package peers;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import peers.Clients.Attempt;

/** Listeners that fail. The group must allow two retries. */
final class Retries {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "retry", Retries::retry,
        "dead-letter", Retries::deadLetter,
        "fifo-dead-letter", Retries::fifoDeadLetter);

    private Retries() {
    }

    private static void retry(Clients clients) throws Exception {
        clients.producer().send(clients.message("flaky").build());
        List<Attempt> attempts = clients.push(attempt -> attempt.number() > 1);
        Clients.await(attempts, 2);
        Check.equal("attempts", List.of(new Attempt("flaky", 1), new Attempt("flaky", 2)), attempts);
    }

    private static void deadLetter(Clients clients) throws Exception {
        clients.producer().send(clients.message("poison").setTag("bad").build());
        List<Attempt> attempts = clients.push(attempt -> false);
        Clients.await(attempts, 3);
        expectDeadLetter(clients);
        Check.equal("attempts",
            List.of(new Attempt("poison", 1), new Attempt("poison", 2), new Attempt("poison", 3)), attempts);
    }

    private static void fifoDeadLetter(Clients clients) throws Exception {
        Producer producer = clients.producer();
        producer.send(clients.message("poison").setTag("bad").setMessageGroup("g").build());
        producer.send(clients.message("next").setMessageGroup("g").build());
        List<Attempt> attempts = clients.push(attempt -> attempt.body().equals("next"));
        Clients.await(attempts, 4);
        Check.equal("attempts", List.of(new Attempt("poison", 1), new Attempt("poison", 2),
            new Attempt("poison", 3), new Attempt("next", 1)), attempts);
        expectDeadLetter(clients);
    }

    private static void expectDeadLetter(Clients clients) throws Exception {
        var reader = clients.consumer("%DLQ%" + clients.name, FilterExpression.SUB_ALL);
        MessageView dead = Clients.expect(reader, List.of("poison")).get(0);
        Check.equal("tag", Optional.of("bad"), dead.getTag());
    }
}
