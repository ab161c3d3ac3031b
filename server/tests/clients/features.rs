//! Everything beyond plain messages. The settings are RocketMQ's own, and shorten the waits.

const DEFAULTS: [(&str, &str); 0] = [];
const QUICK_RETRIES: [(&str, &str); 1] = [("messageDelayLevel", "1s 1s 1s 1s 1s")];
const TWO_LEVELS: (&str, &str) = ("messageDelayLevel", "1s 3s");
const QUICK_CHECKS: [(&str, &str); 2] = [
    ("transactionCheckInterval", "500"),
    ("transactionTimeOut", "1000"),
];
const FILTERS_ON: [(&str, &str); 1] = [("enablePropertyFilter", "true")];

const RETRIES: [&str; 3] = ["retry", "dead-letter", "orderly-dead-letter"];
const TRANSACTIONS: [&str; 2] = ["commit-rollback", "check-back"];
const LOOKUPS: [&str; 3] = ["by-id", "by-key", "by-time"];
const EXTRAS: [&str; 3] = ["request-reply", "trace", "namespaces"];

scenarios!(order, DEFAULTS, {
    java4: Java4 ["global-order", "partitioned-order", "locks"],
    java5: Java5 ["global-order", "partitioned-order", "locks"],
    go: Go ["global-order", "partitioned-order"],
    python: Python ["partitioned-order"],
});

scenarios!(retries_and_dead_letters, QUICK_RETRIES, {
    java4: Java4 RETRIES,
    java5: Java5 RETRIES,
    go: Go RETRIES,
    python: Python ["retry"],
});

scenarios!(delays, [TWO_LEVELS, ("recallMessageEnable", "true")], {
    java4: Java4 ["delay-levels"],
    java5: Java5 ["delay-levels", "timers", "timer-cancel", "timer-recall"],
    go: Go ["delay-levels"],
    python: Python ["delay-levels"],
});

scenarios!(transactions, QUICK_CHECKS, {
    java4: Java4 TRANSACTIONS,
    java5: Java5 TRANSACTIONS,
    go: Go TRANSACTIONS,
});

scenarios!(sql_filters, FILTERS_ON, {
    java4: Java4 ["sql", "lite-sql", "bad-sql"],
    java5: Java5 ["sql", "lite-sql", "bad-sql"],
    go: Go ["sql"],
});

scenarios!(lookups, DEFAULTS, {
    java4: Java4 LOOKUPS,
    java5: Java5 LOOKUPS,
});

scenarios!(offset_reset, DEFAULTS, {
    java4: Java4 ["reset-online", "reset-offline", "reset-to-now"],
    java5: Java5 ["reset-online", "reset-offline", "reset-to-now", "reset-to-offset"],
    go: Go ["reset-online", "reset-offline"],
});

scenarios!(replies_traces_and_namespaces, [("traceTopicEnable", "true")], {
    java4: Java4 EXTRAS,
    java5: Java5 EXTRAS,
    go: Go EXTRAS,
});

scenarios!(pop, DEFAULTS, {
    java5: Java5 ["pop", "pop-retry", "pop-members"],
});

scenarios!(spring_boot, [&QUICK_CHECKS[..], &[TWO_LEVELS]].concat(), {
    application: Spring ["plain", "ordered", "delayed", "transactional"],
});
