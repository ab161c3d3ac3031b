package peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/** Runs the scenarios that a command line names, side by side, and ends the process. */
final class Runner {
    private Runner() {
    }

    static void run(String address, String[] args, Map<String, Scenario> scenarios)
        throws InterruptedException {
        List<String> names = List.of(args).subList(Math.min(1, args.length), args.length);
        if (names.isEmpty() || !scenarios.keySet().containsAll(names)) {
            System.err.println("usage: peers.Main " + address + " SCENARIO...");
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
