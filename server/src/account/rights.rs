//! What a request needs of its sender, in the terms of both kinds of account.

/// A set of a policy's actions.
pub(super) type Actions = u8;

pub(super) mod action {
    use super::Actions;

    pub(crate) const PUB: Actions = 1;
    pub(crate) const SUB: Actions = 2;
    pub(crate) const CREATE: Actions = 4;
    pub(crate) const UPDATE: Actions = 8;
    pub(crate) const DELETE: Actions = 16;
    pub(crate) const GET: Actions = 32;
    pub(crate) const LIST: Actions = 64;
    pub(crate) const ALL: Actions = 128;

    /// The names are in the order of the bits.
    pub(crate) const NAMES: [&str; 8] = [
        "Pub", "Sub", "Create", "Update", "Delete", "Get", "List", "All",
    ];

    pub(crate) fn names(actions: Actions) -> Vec<&'static str> {
        let named = NAMES.into_iter().enumerate();
        Vec::from_iter(named.filter_map(|(bit, name)| (actions >> bit & 1 == 1).then_some(name)))
    }
}

/// A set of the permissions in `plain_acl.yml`.
pub(crate) type Permissions = u8;
pub(crate) const MAY_PUB: Permissions = action::PUB;
pub(crate) const MAY_SUB: Permissions = action::SUB;
const EITHER: Option<Permissions> = Some(MAY_PUB | MAY_SUB);
const ADMIN: Option<Permissions> = None;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Rights {
    /// For a user, the foremost entry that names one of these decides.
    pub(super) actions: Actions,
    /// An account of `plain_acl.yml` needs one of these, or to be an admin if there are none.
    pub(super) permissions: Option<Permissions>,
}

pub(crate) const PUB: Rights = rights(action::PUB, Some(MAY_PUB));
pub(crate) const SUB: Rights = rights(action::SUB, Some(MAY_SUB));
pub(crate) const SUB_OR_GET: Rights = rights(action::SUB | action::GET, Some(MAY_SUB));
pub(crate) const SUB_OR_UPDATE: Rights = rights(action::SUB | action::UPDATE, Some(MAY_SUB));
/// This is for a look at a message or at a group.
pub(crate) const GET: Rights = rights(action::GET, Some(MAY_SUB));
pub(crate) const GET_TOPIC: Rights = rights(action::GET, EITHER);
pub(super) const ROUTE: Rights = rights(action::PUB | action::SUB | action::GET, EITHER);
/// RocketMQ asks for Get alone, though a consumer cannot find its place without these offsets.
pub(crate) const GET_OFFSETS: Rights = rights(action::SUB | action::GET, EITHER);
pub(crate) const CREATE: Rights = rights(action::CREATE, ADMIN);
pub(crate) const UPDATE: Rights = rights(action::UPDATE, ADMIN);
pub(crate) const DELETE: Rights = rights(action::DELETE, ADMIN);
pub(crate) const LIST: Rights = rights(action::LIST, ADMIN);
pub(crate) const ADMIN_GET: Rights = rights(action::GET, ADMIN);
pub(crate) const ADMIN_SUB: Rights = rights(action::SUB, ADMIN);

const fn rights(actions: Actions, permissions: Option<Permissions>) -> Rights {
    Rights {
        actions,
        permissions,
    }
}

impl Rights {
    /// On a retry topic, a group's consumers may do what a topic's producers may do on theirs.
    pub(super) fn on_retries(self) -> Self {
        let actions = match self.actions & action::PUB {
            0 => self.actions,
            _ => (self.actions & !action::PUB) | action::SUB,
        };
        rights(actions, self.permissions.and(Some(MAY_SUB)))
    }
}
