package peers;

import java.util.Map;

/** This release can neither recall a message nor do without TLS. */
final class Version {
    static final Map<String, Scenario> SCENARIOS = Map.of();

    private Version() {
    }
}
