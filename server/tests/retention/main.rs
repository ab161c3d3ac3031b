//! Retention and the full disk, on the real binary. The disks are ext4 images, which need root.

mod admin_api;
mod commands;
mod expiry;
mod full_disk;
mod kit;
mod limits;
