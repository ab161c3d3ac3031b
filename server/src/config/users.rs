//! The keys for RocketMQ 5's users and policies.

use std::sync::Arc;

use ullage_protocol::request::{AUTH_CREATE_USER, AUTH_LIST_ACL};

use super::reader::{Reader, excerpt};
use super::value::{Value, boolean};
use crate::account::Login;

pub(super) const AUTHENTICATION_KEY: &str = "authenticationEnabled";
const AUTHORIZATION_KEY: &str = "authorizationEnabled";
const FIRST_USER_KEY: &str = "initAuthenticationUser";
const GRPC_PACKAGE: &str = "apache.rocketmq.v2.";
/// Each key with RocketMQ's own classes for it, whose work Ullage does.
const CLASSES: [(&str, &str); 6] = [
    ("authenticationProvider", "DefaultAuthenticationProvider"),
    (
        "authenticationMetadataProvider",
        "LocalAuthenticationMetadataProvider",
    ),
    (
        "authenticationStrategy",
        "StatelessAuthenticationStrategy StatefulAuthenticationStrategy",
    ),
    ("authorizationProvider", "DefaultAuthorizationProvider"),
    (
        "authorizationMetadataProvider",
        "LocalAuthorizationMetadataProvider",
    ),
    (
        "authorizationStrategy",
        "StatelessAuthorizationStrategy StatefulAuthorizationStrategy",
    ),
];

#[derive(Clone, Debug)]
pub(crate) struct UserSettings {
    pub(crate) authenticates: bool,
    pub(crate) authorizes: bool,
    /// These requests need no signature.
    pub(crate) unsigned: WhiteList,
    /// These need no rights.
    pub(crate) unchecked: WhiteList,
    /// This super user is made if it is absent.
    pub(crate) first: Option<Arc<Login>>,
    /// Peers sign as this super user.
    pub(crate) inner: Option<Arc<Login>>,
}

/// Remoting requests by their codes, and gRPC's by the full names of their messages.
#[derive(Clone, Debug, Default)]
pub(crate) struct WhiteList {
    codes: Vec<i32>,
    names: Vec<String>,
}

impl UserSettings {
    pub(super) fn read(file: &mut Reader, inner: Option<Arc<Login>>) -> Self {
        let authenticates = file.get(AUTHENTICATION_KEY, boolean);
        let authorizes = file.get(AUTHORIZATION_KEY, boolean);
        if authorizes && !authenticates {
            file.refuse(
                AUTHORIZATION_KEY,
                format!("a client could name any user, with no password; set {AUTHENTICATION_KEY}=true too"),
            );
        }
        for (key, known) in CLASSES {
            check_class(file, key, known, authenticates);
        }
        let first = file.optional(FIRST_USER_KEY, |value: &mut Value| {
            let cure = r#"write {"username":"…","password":"…"}, with up to 256 bytes in each"#;
            let fields = json_fields(value.text, ["username", "password"]);
            let is_fit = |text: &String| !text.trim().is_empty() && text.len() <= 256;
            let [name, password] = fields.filter(|it| it.iter().all(is_fit)).ok_or(cure)?;
            Ok(Login::new(&name, &password))
        });
        if let (Some(first), Some(inner)) = (&first, &inner)
            && first.name() == inner.name()
            && first != inner
        {
            let why = "innerClientAuthenticationCredentials gives this user another password";
            file.refuse(
                FIRST_USER_KEY,
                format!("{why}; make them alike, or name two users"),
            );
        }
        let logins = [
            (FIRST_USER_KEY, &first),
            ("innerClientAuthenticationCredentials", &inner),
        ];
        for (key, login) in logins {
            if authenticates && login.as_ref().is_some_and(|it| it.has_sample_secret()) {
                file.warn(
                    key,
                    "this super user has the password of RocketMQ's samples; change it",
                );
            }
        }
        Self {
            authenticates,
            authorizes,
            unsigned: WhiteList::read(file, "authenticationWhitelist", authenticates),
            unchecked: WhiteList::read(file, "authorizationWhitelist", authenticates),
            first,
            inner,
        }
    }
}

impl WhiteList {
    pub(crate) fn has_code(&self, code: i32) -> bool {
        self.codes.contains(&code)
    }

    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.names.iter().any(|listed| listed == name)
    }

    /// Passing over an item lets no more in, so that needs only a warning.
    fn read(file: &mut Reader, key: &'static str, is_in_use: bool) -> Self {
        let text = file.optional(key, |value: &mut Value| Ok(value.text.to_owned()));
        let (mut list, text) = (Self::default(), text.unwrap_or_default());
        let items = text.split(',').map(str::trim);
        for item in items.filter(|item| is_in_use && !item.is_empty()) {
            let why = match item.parse() {
                Ok(AUTH_CREATE_USER..=AUTH_LIST_ACL) => "requests about users are always checked",
                Ok(code) => {
                    list.codes.push(code);
                    continue;
                }
                Err(_) if item.starts_with(GRPC_PACKAGE) => {
                    list.names.push(item.to_owned());
                    continue;
                }
                Err(_) => {
                    "this lists requests, such as 34 or apache.rocketmq.v2.HeartbeatRequest, and not addresses"
                }
            };
            file.warn(key, format!("{} is ignored: {why}", excerpt(item, 60)));
        }
        list
    }
}

/// Someone's own class may keep out clients that Ullage would let in, or know other users.
fn check_class(file: &mut Reader, key: &'static str, known: &str, is_in_use: bool) {
    let is_known = file.optional(key, |value: &mut Value| {
        let name = (value.text.strip_prefix("org.apache.rocketmq.auth."))
            .and_then(|rest| rest.rsplit('.').next());
        Ok(known.split(' ').any(|known| Some(known) == name))
    });
    let text = "Ullage runs no Java class, and keeps users and policies in its store; remove this line to run that way";
    match is_known {
        Some(false) if is_in_use => file.refuse(key, text),
        Some(false) => file.warn(key, text),
        _ => {}
    }
}

/// Reads two members of a JSON object. Like RocketMQ, it takes a number for its digits.
pub(super) fn json_fields(text: &str, names: [&str; 2]) -> Option<[String; 2]> {
    let mut object: std::collections::BTreeMap<String, String> =
        ullage_dialect::json::from_slice(text.as_bytes()).ok()?;
    let [first, second] = names.map(|name| object.remove(name));
    Some([first?, second?])
}
