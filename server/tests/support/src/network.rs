use std::process::Command;
use std::{panic, thread};

use rustix::thread::UnshareFlags;

/// Runs `work` on a thread whose network has loopback alone, as have the processes that it starts.
/// Needs root.
#[allow(unsafe_code)]
pub fn in_new_network<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let enter_and_work = || {
        // SAFETY: Only unsharing the table of descriptors is unsound, and this does not.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }
            .expect("cannot make a network");
        crate::run(Command::new("ip").args(["link", "set", "lo", "up"])).exits(0);
        work()
    };
    thread::scope(|scope| scope.spawn(enter_and_work).join())
        .unwrap_or_else(|failure| panic::resume_unwind(failure))
}
