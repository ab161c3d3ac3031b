//! Changes users and their policies, one change at a time.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::account::Change;
use crate::account::store::UserStore;
use crate::audit::Requester;
use crate::error::RequestError;
use crate::process::blocking;

pub(crate) struct UserAdmin(Arc<Mutex<UserStore>>);

impl UserAdmin {
    pub(super) fn new(store: UserStore) -> Self {
        Self(Arc::new(Mutex::new(store)))
    }

    pub(crate) async fn change(
        &self,
        (name, change): (String, Change),
        (by, is_by_super): (Requester, bool),
    ) -> Result<(), RequestError> {
        let mut store = Arc::clone(&self.0).lock_owned().await;
        blocking(move || {
            let outcome = store.change(&name, &change, is_by_super)?;
            outcome.deeds(&name).iter().for_each(|deed| by.has(deed));
            Ok(())
        })
        .await
    }
}
