//! The machine that ran the load. What cannot be read is left out.

use std::fmt;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub(crate) struct Host {
    cpu: Option<String>,
    cpus: usize,
    memory_bytes: Option<u64>,
    kernel: String,
    /// That of `--store`.
    file_system: Option<FileSystem>,
}

#[derive(Deserialize, Serialize)]
struct FileSystem {
    kind: String,
    device: String,
    options: String,
}

impl Host {
    pub(crate) fn this(store: Option<&Path>) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let (cpus, memory) = (read("/proc/cpuinfo"), read("/proc/meminfo"));
        let kib = values(&memory, "MemTotal")
            .find_map(|total| total.strip_suffix(" kB")?.parse::<u64>().ok());
        let device = store.and_then(|store| Some(fs::metadata(store).ok()?.dev()));
        Self {
            cpu: values(&cpus, "model name").next().map(Into::into),
            cpus: values(&cpus, "processor").count(),
            memory_bytes: kib.map(|kib| kib << 10),
            kernel: read("/proc/sys/kernel/osrelease").trim().into(),
            file_system: device
                .and_then(|device| FileSystem::on(device, &read("/proc/self/mountinfo"))),
        }
    }
}

impl FileSystem {
    fn on(device: u64, mounts: &str) -> Option<Self> {
        let numbers = format!(
            "{}:{}",
            rustix::fs::major(device),
            rustix::fs::minor(device)
        );
        let mount = mounts
            .lines()
            .find(|line| line.split(' ').nth(2) == Some(&numbers))?;
        let mut words = mount.split_once(" - ")?.1.split(' ').map(String::from);
        Some(Self {
            kind: words.next()?,
            device: words.next()?,
            options: words.next()?,
        })
    }
}

fn values<'a>(lines: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = lines.lines().filter_map(|line| line.split_once(':'));
    pairs
        .filter(move |(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} × {}",
            self.cpus,
            self.cpu.as_deref().unwrap_or("CPU")
        )?;
        if let Some(bytes) = self.memory_bytes {
            write!(out, ", {}", HumanBytes(bytes))?;
        }
        write!(out, ", Linux {}", self.kernel)?;
        if let Some(FileSystem {
            kind,
            device,
            options,
        }) = &self.file_system
        {
            write!(out, ", {kind} on {device} ({options})")?;
        }
        Ok(())
    }
}
