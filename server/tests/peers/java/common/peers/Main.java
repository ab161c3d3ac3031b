package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicBoolean;

/** Runs scenarios, side by side, against the broker behind a name server. */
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

        List<String> names = List.of(args).subList(Math.min(1, args.length), args.length);
        if (names.isEmpty() || !scenarios.keySet().containsAll(names)) {
            System.err.println("usage: peers.Main NAME_SERVER SCENARIO...");
            System.err.println("scenarios: " + String.join(" ", scenarios.keySet()));
            System.exit(2);
        }

        AtomicBoolean failed = new AtomicBoolean();
        List<Thread> threads = new ArrayList<>();
        for (String name : names) {
            Thread thread = new Thread(() -> {
                long start = System.currentTimeMillis();
                try {
                    scenarios.get(name).run(new Clients(args[0], name));
                    System.out.printf("ok %s (%d ms)%n", name, System.currentTimeMillis() - start);
                } catch (Throwable failure) {
                    failed.set(true);
                    synchronized (System.out) {
                        System.out.print("FAILED " + name + ": ");
                        failure.printStackTrace(System.out);
                    }
                }
            });
            thread.start();
            threads.add(thread);
        }
        for (Thread thread : threads) {
            thread.join();
        }
        // Clients take seconds to shut down. The scenarios that are about leaving do it themselves.
        Runtime.getRuntime().halt(failed.get() ? 1 : 0);
    }
}
