//! The whole engine on the simulated disk.

mod bad_blocks;
mod damage;
mod descriptors;
mod inspection;
mod interruptions;
mod leases;
mod memory;
mod parsers;
mod reading;
mod replication;
mod retention;
mod rig;
mod space;
mod timers;
mod writing;
