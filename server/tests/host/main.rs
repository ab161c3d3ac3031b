//! The commands that look at a host and its configuration, and the ways to install Ullage.

mod config_check;
mod defaults;
mod doctor;
mod installed;
mod kit;
mod package;
mod placement;
mod structure;
mod tune;
mod variables;
