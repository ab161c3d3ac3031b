//! Fits a thread-per-core program to its host. Knows nothing of the broker.

mod affinity;
mod memory;
mod placement;

pub use affinity::pin_current_thread;
pub use memory::memory_bytes;
pub use placement::Placement;
