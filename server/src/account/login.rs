//! A name with its secret.

use std::fmt;
use std::sync::Arc;

use ullage_protocol::signature::SecretKey;

/// The secret of the samples in RocketMQ's documentation.
const SAMPLE_SECRET: &str = "12345678";

pub(crate) struct Login {
    name: Box<str>,
    /// A signature cannot be verified with a hash of this, so it is kept as it is.
    secret: Box<str>,
    key: SecretKey,
}

impl Login {
    pub(crate) fn new(name: &str, secret: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            secret: secret.into(),
            key: SecretKey::new(secret),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn key(&self) -> &SecretKey {
        &self.key
    }

    pub(crate) fn has_sample_secret(&self) -> bool {
        *self.secret == *SAMPLE_SECRET
    }

    pub(super) fn secret(&self) -> &str {
        &self.secret
    }
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.secret == other.secret
    }
}

impl Eq for Login {}

impl fmt::Debug for Login {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} with its secret", self.name)
    }
}
