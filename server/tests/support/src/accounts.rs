//! The accounts that tests of access control share. Each one's secret is its name and `-secret`.

use std::fs;

use ullage_protocol::signature::Credentials;

use crate::Broker;

/// A `plain_acl.yml` with an admin, and an account that may use only one topic and one group.
pub const ACCOUNTS: &str = "\
accounts:
- accessKey: operator
  secretKey: operator-secret
  admin: true
- accessKey: billing
  secretKey: billing-secret
  topicPerms: [orders=PUB|SUB]
  groupPerms: [billing=SUB]
";

/// These turn users on, with `operator` as the super user. They are as RocketMQ's documentation has them.
pub const USER_SETTINGS: [(&str, &str); 5] = [
    ("authenticationEnabled", "true"),
    (
        "authenticationMetadataProvider",
        "org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider",
    ),
    ("authorizationEnabled", "true"),
    (
        "authorizationMetadataProvider",
        "org.apache.rocketmq.auth.authorization.provider.LocalAuthorizationMetadataProvider",
    ),
    (
        "initAuthenticationUser",
        r#"{"username":"operator","password":"operator-secret"}"#,
    ),
];

pub fn credentials(name: &str) -> Option<Credentials> {
    Some(Credentials::new(name, &format!("{name}-secret")))
}

impl Broker {
    /// Guards it with this `plain_acl.yml`.
    pub fn with_accounts(self, accounts: &str) -> Self {
        fs::write(self.directory().join("plain_acl.yml"), accounts).unwrap();
        self.with("aclEnable", true)
    }

    pub fn with_users(self) -> Self {
        (USER_SETTINGS.iter()).fold(self, |broker, (key, value)| broker.with(key, value))
    }
}
