package peers;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.function.Supplier;

/** Assertions, and waits with deadlines. */
final class Check {
    /** For what should happen at once; long, because the machine may be busy. */
    static final Duration PATIENCE = Duration.ofSeconds(30);

    /** For what clients would also notice by their own timers, which take 15 seconds or more. */
    static final Duration PROMPTLY = Duration.ofSeconds(10);

    private Check() {
    }

    static void that(boolean holds, String otherwise) {
        if (!holds) {
            throw new AssertionError(otherwise);
        }
    }

    static void equal(String what, Object expected, Object actual) {
        that(Objects.equals(expected, actual), what + ": expected " + expected + ", got " + actual);
    }

    /** Returns the exception that the action must throw. */
    static <T extends Exception> T refused(String what, Class<T> type, Callable<?> action) throws Exception {
        try {
            action.call();
        } catch (Exception e) {
            if (type.isInstance(e)) {
                return type.cast(e);
            }
            throw e;
        }
        throw new AssertionError(what + " was not refused");
    }

    static void until(String what, Callable<Boolean> condition) throws Exception {
        until(PATIENCE, () -> what, condition);
    }

    static void until(Duration limit, Supplier<String> what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + limit.toNanos();
        while (!condition.call()) {
            if (System.nanoTime() - deadline > 0) {
                throw new AssertionError("waited " + limit.toSeconds() + " s in vain for " + what.get());
            }
            Thread.sleep(20);
        }
    }
}
