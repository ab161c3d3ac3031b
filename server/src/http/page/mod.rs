//! The status page. It is rendered here, and the template escapes all text. Its scripts only keep it
//! fresh, say when the broker is silent, and work its buttons.

mod backlogs;
mod brokers;
mod chart;
mod disk;
mod figures;
mod frame;
mod group;
mod home;
mod letters;
mod messages;
mod parts;
mod place;
mod queues;
mod replicas;
mod traffic;
mod welcome;

pub(super) use group::group;
pub(super) use home::{follower, home};
pub(super) use messages::messages;
pub(super) use place::Place;

pub(super) const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; \
                                 connect-src 'self'; img-src data:; base-uri 'none'; \
                                 form-action 'self'; frame-ancestors 'none'";

const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Each has its route, its type and its text.
pub(super) const ASSETS: [(&str, &str, &str); 4] = [
    ("/status.css", STYLE, include_str!("assets/status.css")),
    ("/refresh.js", SCRIPT, include_str!("assets/refresh.js")),
    ("/patch.js", SCRIPT, include_str!("assets/patch.js")),
    ("/buttons.js", SCRIPT, include_str!("assets/buttons.js")),
];
