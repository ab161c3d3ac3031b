import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs each argument as a command of mqadmin, which saves starting a JVM for each. */
public final class Commands {
    private Commands() {
    }

    public static void main(String[] commands) {
        for (String command : commands) {
            System.out.printf("%n>>> next%n");
            MQAdminStartup.main0(command.split(" "), null);
        }
        Runtime.getRuntime().halt(0);
    }
}
