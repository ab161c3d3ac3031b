package peers;

import java.util.Map;
import java.util.TreeMap;

/** Runs scenarios with the gRPC SDK. */
public final class Main {
    private Main() {
    }

    public static void main(String[] args) throws InterruptedException {
        Map<String, Scenario> scenarios = new TreeMap<>();
        scenarios.putAll(Sending.SCENARIOS);
        scenarios.putAll(Consuming.SCENARIOS);
        scenarios.putAll(Retries.SCENARIOS);
        scenarios.putAll(Exchange.SCENARIOS);
        scenarios.putAll(Access.SCENARIOS);
        scenarios.putAll(Version.SCENARIOS);
        Runner.run("ENDPOINT", args, scenarios);
    }
}
