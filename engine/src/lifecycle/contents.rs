//! Tells the policy what the files hold, and who reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Driver, Rounds, gather};
use crate::retention::{Audience, LogContents, Ranges};
use crate::{FileStart, ReadError};

impl<D: Driver> LogContents for Rounds<D> {
    type Error = ReadError;

    async fn ranges(&self, files: &[FileStart]) -> Result<Ranges, ReadError> {
        let (driver, catalog) = (&*self.saver.driver, self.catalog.clone());
        let asked = Arc::<[FileStart]>::from(files);
        let in_memory = gather(driver, move |shard| shard.unsealed_listings(&asked));
        let mut in_memory = BTreeMap::from_iter(in_memory.await);
        let files = BTreeSet::from_iter(files.iter().copied());
        let listings = driver.blocking(move || {
            let mut listings = Vec::new();
            for file in files {
                match in_memory.remove(&file) {
                    Some(listing) => listings.push(listing),
                    None => listings.extend(catalog.listings(&[file])?),
                }
            }
            Ok::<_, ReadError>(Arc::new(listings))
        });
        let listings = listings.await?;
        Ok(gather(driver, move |shard| shard.ranges_in(&listings)).await)
    }

    async fn audience(&self) -> Audience {
        let driver = &*self.saver.driver;
        let starts = gather(driver, |shard| {
            let queues = shard.all_bounds();
            Vec::from_iter(queues.map(|(queue, it)| (queue.clone(), it.start)))
        });
        Audience {
            starts: starts.await.into_iter().collect(),
            ..driver.audience().await
        }
    }
}
