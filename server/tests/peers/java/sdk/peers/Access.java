package peers;

import java.util.Map;
import org.apache.rocketmq.client.java.exception.ForbiddenException;
import org.apache.rocketmq.client.java.exception.UnauthorizedException;

/** The account in ACCESS_KEY may use every topic but secrets. */
final class Access {
    static final Map<String, Scenario> SCENARIOS = Map.of("refused", Access::refused);

    private Access() {
    }

    private static void refused(Clients clients) throws Exception {
        checkRefused(clients, "secrets", "a forbidden topic", ForbiddenException.class);
        clients.sign(System.getenv("ACCESS_KEY"), "another-secret");
        checkRefused(clients, clients.name, "a wrong secret", UnauthorizedException.class);
        clients.sign("stranger", System.getenv("SECRET_KEY"));
        checkRefused(clients, clients.name, "an unknown account", UnauthorizedException.class);
    }

    private static void checkRefused(Clients clients, String topic, String what, Class<?> type)
        throws Exception {
        var producer = Clients.SDK.newProducerBuilder().setClientConfiguration(clients.configuration.build());
        Exception refusal = Check.refused(what, Exception.class,
            () -> producer.build().send(clients.message("m").setTopic(topic).build()));
        for (Throwable cause = refusal; cause != null; cause = cause.getCause()) {
            if (type.isInstance(cause)) {
                return;
            }
        }
        throw refusal;
    }
}
