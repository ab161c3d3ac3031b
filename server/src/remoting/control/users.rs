//! The requests about users and their policies.

use std::sync::Arc;

use ullage_protocol::request::*;
use ullage_protocol::{Fields, json};

use super::{Handler, Outcome};
use crate::account::{AclInfo, Change, UserInfo};
use crate::error::RequestError;
use crate::process::blocking;
use crate::serving::answer::Answer;

impl Handler<'_> {
    pub(super) async fn change_user(&self) -> Outcome {
        let (header, body) = (&self.request.header, &self.request.body);
        let fields = &header.fields;
        let text = |name| fields.get(name).unwrap_or_default().to_owned();
        let user = || {
            // The parser's own words could quote the password.
            let shape = "the body must be JSON with password, userType and userStatus";
            let mut info: UserInfo =
                json::from_slice(body).map_err(|_| RequestError::invalid(shape))?;
            info.username = text("username");
            Ok::<_, RequestError>(info)
        };
        let asked = match header.code {
            AUTH_CREATE_USER => (text("username"), Change::Create(user()?)),
            AUTH_UPDATE_USER => (text("username"), Change::Update(user()?)),
            AUTH_DELETE_USER => (fields.text("username")?.to_owned(), Change::Delete),
            AUTH_DELETE_ACL => {
                let (policy, resource) = (text("policyType"), text("resource"));
                let name = name_in(fields.text("subject")?)?.to_owned();
                (name, Change::DeleteEntries { policy, resource })
            }
            _ => {
                let acl: AclInfo = json::from_slice(body)?;
                let name = match &*acl.subject {
                    "" => name_in(fields.text("subject")?)?,
                    subject => name_in(subject)?,
                };
                (name.to_owned(), Change::PutEntries(acl))
            }
        };
        // Otherwise only an admin has got this far, or anyone may do anything.
        let is_by_super = !self.settings.initial.security.users.authenticates || self.is_by_super();
        let by = (self.requester(), is_by_super);
        self.broker.users.change(asked, by).await?;
        Ok(Answer::success())
    }

    pub(super) fn get_user(&self, fields: &Fields<'_>) -> Outcome {
        let user = self
            .request
            .front_end
            .guards
            .users
            .stored(fields.text("username")?);
        let info = user.map(|user| UserInfo::of(&user, self.is_by_super()));
        Ok(info.as_ref().map_or_else(Answer::success, Answer::json))
    }

    pub(super) async fn get_acl(&self, fields: &Fields<'_>) -> Outcome {
        let name = name_in(fields.text("subject")?)?;
        let user = self.request.front_end.guards.users.stored(name);
        let user = user.ok_or_else(|| Change::no_user(name))?;
        let answer =
            move || (AclInfo::of(&user, "").as_ref()).map_or_else(Answer::success, Answer::json);
        Ok(blocking(answer).await)
    }

    /// RocketMQ gives an empty list no body, on which its dashboard fails.
    pub(super) async fn list_users(&self, fields: &Fields<'_>) -> Outcome {
        let users = Arc::clone(&self.request.front_end.guards.users);
        let (filter, with_passwords) = (filter(fields, "filter"), self.is_by_super());
        let answer = move || {
            let found = users
                .list()
                .into_iter()
                .filter(|it| it.name().contains(&filter));
            Answer::json(&Vec::from_iter(
                found.map(|it| UserInfo::of(&it, with_passwords)),
            ))
        };
        Ok(blocking(answer).await)
    }

    pub(super) async fn list_acls(&self, fields: &Fields<'_>) -> Outcome {
        let users = Arc::clone(&self.request.front_end.guards.users);
        let (subject, resource) = (
            filter(fields, "subjectFilter"),
            filter(fields, "resourceFilter"),
        );
        let answer = move || {
            let all = (users.list().into_iter()).filter_map(|user| AclInfo::of(&user, &resource));
            Answer::json(&Vec::from_iter(
                all.filter(|acl| acl.subject.contains(&subject)),
            ))
        };
        Ok(blocking(answer).await)
    }

    fn is_by_super(&self) -> bool {
        let (request, guards) = (self.request, &self.request.front_end.guards);
        let signer = guards.signer(request.reply.peer.address, &request.header, &request.body);
        signer.is_some_and(|signer| signer.is_super)
    }
}

fn name_in(subject: &str) -> Result<&str, RequestError> {
    AclInfo::name_in(subject).map_err(RequestError::invalid)
}

fn filter(fields: &Fields<'_>, name: &str) -> String {
    fields.get(name).unwrap_or_default().trim().to_owned()
}
