//! Compares the files on two replicas' disks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::world::{MARKER_MAGIC, ROOT, World};

/// Compares every byte of the log files that both have sealed.
pub(super) fn compare_sealed_files(one: &World, other: &World) {
    for path in sealed_files(one).intersection(&sealed_files(other)) {
        let [ours, theirs] = [one, other].map(|world| whole_file(world, path));
        assert!(ours == theirs, "two replicas in sync differ in {path:?}");
        one.model().tally.compared_files += 1;
    }
}

/// After a clean stop, a follower has all that its leader has.
pub(super) fn compare_stores(one: &World, other: &World) {
    assert_eq!(sealed_files(one), sealed_files(other));
    compare_sealed_files(one, other);
    let [ours, theirs] = [one, other].map(|world| {
        let mut paths = files_in(world, "config");
        paths.retain(|it| it.extension() == Some("json".as_ref()) && !it.ends_with("replica.json"));
        paths.retain(|it| !it.ends_with("scrub.json"));
        let read = |path: PathBuf| (String::from_utf8(world.disk.peek(&path)), path);
        Vec::from_iter(paths.into_iter().map(read))
    });
    assert_eq!(ours, theirs, "two replicas differ in their saved files");
}

fn files_in(world: &World, directory: &str) -> BTreeSet<PathBuf> {
    let (directory, paths) = (Path::new(ROOT).join(directory), world.disk.paths());
    (paths.into_iter())
        .filter(|it| it.starts_with(&directory))
        .collect()
}

pub(super) fn sealed_files(world: &World) -> BTreeSet<PathBuf> {
    let log_of = |index: PathBuf| {
        Path::new(ROOT)
            .join("commitlog")
            .join(index.file_name().unwrap())
    };
    let indexed = files_in(world, "consumequeue").into_iter().map(log_of);
    &indexed.collect() & &files_in(world, "commitlog")
}

fn whole_file(world: &World, path: &Path) -> Vec<u8> {
    let mut bytes = world.disk.peek(path);
    let has_marker = memchr::memmem::find(&bytes, &MARKER_MAGIC).is_some();
    assert!(has_marker, "{path:?} is sealed without a marker");
    bytes.resize(bytes.len().max(world.file_bytes as usize), 0);
    bytes
}
