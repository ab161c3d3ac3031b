//! Turns the mirror into a store, by the import that `ullage store import` runs.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use tokio::sync::watch;
use ullage_engine::disk::linux::LinuxDisk;
use ullage_engine::migration::{Destination, Mirror};
use ullage_protocol::body::{TopicConfig, TopicTable};
use ullage_protocol::json;

use crate::admin::takeover::Progress;
use crate::broker::metadata::TOPICS_FILE;
use crate::config::Settings;
use crate::migration::import::{ImportPlan, is_system_topic};
use crate::{clock, names};

pub(super) fn has_topics(mirror: &Mirror) -> bool {
    mirror.files.config().join(TOPICS_FILE).exists()
}

/// Decides the takeover. A topic that the master made after the last poll is known by its messages.
pub(crate) fn close_mirror(mut mirror: Mirror) -> anyhow::Result<()> {
    let path = mirror.files.config().join(TOPICS_FILE);
    let bytes = fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
    let (mut topics, mut found) = (json::from_slice::<TopicTable>(&bytes)?, mirror.settle()?);
    let table = &mut topics.topic_config_table;
    found.retain(|name, _| !table.contains_key(name) && !is_system_topic(name));
    for (name, &queues) in &found {
        let queues = queues.min(names::MAX_QUEUES_OF_TOPIC);
        tracing::warn!("topic {name:?} is too new for its settings to be known; check its queues");
        table.insert(name.clone(), TopicConfig::new(name, queues));
    }
    if !found.is_empty() {
        mirror.files.save(TOPICS_FILE, &json::to_vec(&topics))?;
    }
    Ok(mirror.close()?)
}

/// Returns sentences on what was moved, and what not. `disk` holds the store's lock.
pub(crate) fn import_mirror(
    settings: &Settings,
    disk: Arc<LinuxDisk>,
    progress: &watch::Sender<Progress>,
) -> anyhow::Result<Vec<String>> {
    let store: &Path = &settings.store_dir;
    Mirror::open(store, settings.file_bytes)?.0.lengthen()?;
    let plan = ImportPlan::read(&Mirror::root_in(store), &[], None)?;
    progress.send_modify(|it| it.total_bytes = plan.log_bytes());
    let omissions = plan.omissions.iter();
    let omissions = Vec::from_iter(omissions.map(|it| format!("Not carried over: {it}")));
    let destination = Destination::around_mirror(store, disk)?;
    let advance = |bytes| progress.send_modify(|it| it.read_bytes += bytes);
    let moved = plan.run(&destination, clock::now().wall, &advance)?;
    destination.finish()?;
    Ok([moved.sentences(), omissions].concat())
}
