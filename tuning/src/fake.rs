//! Machines that exist only as files.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::Root;

pub(crate) struct Machine {
    pub(crate) root: Root,
    _directory: TempDir,
}

impl Machine {
    pub(crate) fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            root: Root(directory.path().canonicalize().unwrap()),
            _directory: directory,
        }
    }

    pub(crate) fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
        self
    }

    pub(crate) fn link(&self, path: &str, target: &str) -> &Self {
        let (path, target) = (self.root.join(path), self.root.join(target));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::create_dir_all(&target).unwrap();
        symlink(target, path).unwrap();
        self
    }

    /// Each CPU's socket and siblings.
    pub(crate) fn with_cpus(self, cpus: &[(usize, impl AsRef<str>)]) -> Self {
        for (cpu, (socket, siblings)) in cpus.iter().enumerate() {
            let dir = format!("sys/devices/system/cpu/cpu{cpu}/topology");
            self.write(&format!("{dir}/physical_package_id"), &socket.to_string())
                .write(&format!("{dir}/thread_siblings_list"), siblings.as_ref());
        }
        self
    }
}
