import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs each line of its input as a command of mqadmin, which saves starting a JVM for each. */
public final class Commands {
    private Commands() {
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        // Some commands leave files there.
        System.setProperty("java.io.tmpdir", System.getProperty("user.dir"));
        warmUp();
        System.out.printf("%n>>> next%n");
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.isEmpty() ? new String[0] : line.split(" ");
            forgetCommands();
            Thread command = new Thread(() -> MQAdminStartup.main0(words, null));
            command.start();
            while (command.isAlive() && !isBetweenRounds(command)) {
                command.join(100);
            }
            System.out.printf("%n>>> next%n");
        }
        Runtime.getRuntime().halt(0);
    }

    /** On a busy machine, loading the classes takes longer than some commands wait for an answer. */
    private static void warmUp() {
        PrintStream out = System.out;
        PrintStream err = System.err;
        System.setOut(new PrintStream(OutputStream.nullOutputStream()));
        System.setErr(System.out);
        MQAdminStartup.main0(new String[] {"topicRoute", "-t", "TBW102"}, null);
        System.setOut(out);
        System.setErr(err);
    }

    /** The tool would use a command's object again, and some keep a client that they have shut down. */
    private static void forgetCommands() throws IllegalAccessException {
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            field.setAccessible(true);
            if (field.get(null) instanceof List<?> commands) {
                commands.clear();
            }
        }
    }

    /** A command that repeats for ever is left asleep after its first round. */
    private static boolean isBetweenRounds(Thread command) {
        return command.getState() == Thread.State.TIMED_WAITING && Arrays.stream(command.getStackTrace())
            .filter(frame -> !frame.getClassName().equals(Thread.class.getName()))
            .limit(1)
            .anyMatch(frame -> frame.getClassName().startsWith("org.apache.rocketmq.tools.command."));
    }
}
