//! A fresh ext4 on a loop device, whose fullness and discards a suite controls.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::process::{command, run as output, wait_until};
use super::testbed::Testbed;

pub(super) fn check_host() -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "run as root: it makes loop devices and mounts them"
    );
    Ok(())
}

/// Puts a fresh file system in place of the store.
pub(super) fn mount(bed: &Testbed, gib: u64, option: &str) -> Result<()> {
    let image = bed.work.join("image");
    output(command(&format!("fallocate --length {gib}G")).arg(&image))?;
    let format = "mkfs.ext4 -q -b 4096 -m 0 -O has_journal \
                  -E nodiscard,lazy_itable_init=0,lazy_journal_init=0";
    output(command(format).arg(&image))?;
    bed.sync()?;
    fs::create_dir_all(&bed.store)?;
    let device = output(command("losetup --find --show --direct-io=on").arg(&image))?;
    let mounted = output(command("mount -o").args([option, &device]).arg(&bed.store));
    // The device now goes with the mount, and the mount with the namespace, even after kill -9.
    output(command("losetup --detach").arg(&device))?;
    mounted?;
    let attributes = PathBuf::from(device.replace("/dev", "/sys/block"));
    let has = |name| fs::read(attributes.join(name)).is_ok_and(|value| value != b"0\n");
    ensure!(has("loop/dio"), "--dir does not allow direct I/O");
    ensure!(
        option == "nodiscard" || has("queue/discard_max_bytes"),
        "--dir cannot punch holes, so an image there cannot discard"
    );
    Ok(())
}

pub(super) fn remove(bed: &Testbed) -> Result<()> {
    // A killed broker's ring can hold its files for a moment.
    let unmount = || Ok(output(command("umount").arg(&bed.store)).is_ok());
    wait_until("the image to be free", Duration::from_secs(30), unmount)?;
    Ok(fs::remove_file(bed.work.join("image"))?)
}
