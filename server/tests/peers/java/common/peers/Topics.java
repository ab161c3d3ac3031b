package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.common.message.MessageQueue;

/** Topics come and go. */
final class Topics {
    static final Map<String, Scenario> SCENARIOS = Map.of(
        "auto-create", Topics::autoCreate,
        "create-delete", Topics::createDelete);

    private Topics() {
    }

    private static void autoCreate(Clients clients) throws Exception {
        Check.equal("queues before the first send", 0, clients.routedQueues(clients.topic));
        List<String> bodies = new ArrayList<>();
        for (int i = 0; i < 8; i++) {
            bodies.add("m" + i);
            clients.send(clients.message("m" + i));
        }
        Check.until("a route to the client's default of 4 queues",
            () -> clients.routedQueues(clients.topic) == 4);
        clients.consume().expect(bodies);
    }

    private static void createDelete(Clients clients) throws Exception {
        clients.createTopic(3);
        List<MessageQueue> queues = clients.createTopic(6);
        Check.that(listed(clients).contains(clients.topic), "the new topic is not listed");
        clients.sendRound(queues, "old");
        for (MessageQueue queue : queues) {
            Check.until("the message to be in " + queue, () -> clients.admin().maxOffset(queue) == 1);
        }

        clients.api().deleteTopicInBroker(clients.brokerAddress(), clients.topic, Clients.TIMEOUT_MILLIS);
        Version.deleteRoute(clients);
        Check.until("the route to go", () -> clients.routedQueues(clients.topic) == 0);
        Check.that(!listed(clients).contains(clients.topic), "the deleted topic is still listed");

        List<String> fresh = clients.sendRound(clients.createTopic(6), "new");
        clients.consume().expect(fresh);
    }

    private static Set<String> listed(Clients clients) throws Exception {
        return clients.api().getTopicListFromNameServer(Clients.TIMEOUT_MILLIS).getTopicList();
    }
}
