//! Fits a thread-per-core program to its host. Knows nothing of the broker.
//!
//! What the kernel says is read through a [`Root`], so that a test can stand in for any machine.

mod affinity;
pub mod checks;
mod cpu_list;
#[cfg(test)]
mod fake;
mod locality;
mod memory;
mod placement;
mod root;
mod storage;
pub mod sysctl;
mod topology;

pub use affinity::{pin_current_thread, pin_process};
pub use memory::memory_bytes;
pub use placement::Placement;
use root::Root;
pub use storage::Medium;
