package peers;

/** Something an application does. It throws if the broker gets it wrong. */
interface Scenario {
    void run(Clients clients) throws Exception;
}
