//! The whole engine on the simulated disk.

mod crashes;
mod damage;
mod reading;
mod retention;
mod rig;
mod writing;
