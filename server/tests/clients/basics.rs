//! Sending, consuming and sharing plain messages.

const DEFAULTS: [(&str, &str); 0] = [];

const SENDING: [&str; 7] = [
    "sync",
    "async",
    "one-way",
    "batch",
    "large-bodies",
    "non-ascii",
    "illegal-message",
];
const TOPICS: [&str; 2] = ["auto-create", "create-delete"];
const CONSUMING: [&str; 5] = ["push", "tags", "long-poll", "broadcast", "resume"];
const LITE_PULL: [&str; 3] = ["lite-subscribe", "lite-seek", "lite-share"];
const BINARY: [&str; 5] = ["sync", "batch", "non-ascii", "illegal-message", "share"];

scenarios!(sending, DEFAULTS, {
    java4: Java4 [&SENDING[..], &["vip-channel"]].concat(),
    java5: Java5 [&SENDING[..], &["vip-channel"]].concat(),
    go: Go SENDING,
    python: Python ["sync", "one-way", "large-bodies", "non-ascii"],
});

scenarios!(topics, DEFAULTS, {
    java4: Java4 TOPICS,
    java5: Java5 TOPICS,
    go: Go TOPICS,
});

scenarios!(push_consumers, DEFAULTS, {
    java4: Java4 CONSUMING,
    java5: Java5 CONSUMING,
    go: Go CONSUMING,
    python: Python ["push", "tags", "broadcast"],
});

scenarios!(two_members_share_and_one_leaves, DEFAULTS, {
    java4: Java4 ["share"],
    java5: Java5 ["share"],
    go: Go ["share"],
});

scenarios!(lite_pull_consumers, DEFAULTS, {
    java4: Java4 LITE_PULL,
    java5: Java5 LITE_PULL,
});

scenarios!(pull_consumers, DEFAULTS, {
    python: Python ["pull", "pull-tags"],
});

scenarios!(binary_headers, DEFAULTS, {
    java4: Java4Binary BINARY,
    java5: Java5Binary BINARY,
});
