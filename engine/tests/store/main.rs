//! The whole engine on the simulated disk.

mod damage;
mod inspection;
mod parsers;
mod reading;
mod retention;
mod rig;
mod writing;
