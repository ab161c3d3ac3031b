//! What someone on call uses: `ullage lag` and `size`, `mqadmin`, the metrics and the status page.

mod audit;
mod changes;
mod dashboard;
mod fleet;
mod harness;
mod kit;
mod lag;
mod metrics;
mod mqadmin;
mod page;
mod pop;
mod remedies;
mod size;
