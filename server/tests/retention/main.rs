//! Retention and the full disk, on the real binary. The disks are ext4 images, which need root.

mod admin_api;
mod clock;
mod commands;
mod expiry;
mod full_disk;
mod holds;
mod kit;
mod limits;
