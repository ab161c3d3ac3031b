package peers;

import java.util.Map;
import java.util.TreeMap;

/** Runs scenarios against the broker behind a name server. */
public final class Main {
    private Main() {
    }

    public static void main(String[] args) throws InterruptedException {
        Map<String, Scenario> scenarios = new TreeMap<>();
        scenarios.putAll(Sending.SCENARIOS);
        scenarios.putAll(Topics.SCENARIOS);
        scenarios.putAll(Consuming.SCENARIOS);
        scenarios.putAll(LitePull.SCENARIOS);
        scenarios.putAll(Sharing.SCENARIOS);
        scenarios.putAll(Ordering.SCENARIOS);
        scenarios.putAll(Retries.SCENARIOS);
        scenarios.putAll(Delays.SCENARIOS);
        scenarios.putAll(Transactions.SCENARIOS);
        scenarios.putAll(Filters.SCENARIOS);
        scenarios.putAll(Lookups.SCENARIOS);
        scenarios.putAll(Resets.SCENARIOS);
        scenarios.putAll(Remedies.SCENARIOS);
        scenarios.putAll(Extras.SCENARIOS);
        scenarios.putAll(Access.SCENARIOS);
        scenarios.putAll(Backlogs.SCENARIOS);
        scenarios.putAll(TwoBrokers.SCENARIOS);
        scenarios.putAll(Replicas.SCENARIOS);
        scenarios.putAll(Version.SCENARIOS);
        Runner.run("NAME_SERVER", args, scenarios);
    }
}
