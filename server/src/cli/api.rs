//! Asks a broker's admin API. The routes and their JSON are in [`crate::admin`].

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::uri::Authority;
use ureq::http::{Method, Request, StatusCode, header};

use crate::admin::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Some answers wait for the broker's disk, which is slowest when these commands are needed most.
const TIMEOUT: Duration = Duration::from_secs(100);
const MAX_ANSWER_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub(super) struct Api {
    /// The broker's adminListenAddress
    #[arg(long, global = true, env = "ULLAGE_ADMIN", value_name = "ADDRESS")]
    #[arg(default_value = "127.0.0.1:10980", value_parser = address, display_order = 100)]
    admin: Authority,
    /// Its adminToken; prefer the variable, which other users cannot see
    #[arg(long, global = true, env = "ULLAGE_ADMIN_TOKEN")]
    #[arg(hide_env_values = true, display_order = 101)]
    token: Option<String>,
}

/// Takes the address also as the broker's banner shows it.
fn address(text: &str) -> Result<Authority, &'static str> {
    let bare = text.strip_prefix("http://").unwrap_or(text);
    let address = bare.trim_end_matches('/').parse::<Authority>().ok();
    address
        .filter(|address| address.port().is_some() && !address.as_str().contains('@'))
        .ok_or("write HOST:PORT, such as 127.0.0.1:10980")
}

impl Api {
    pub(super) fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.call(Method::GET, path, Vec::new())
    }

    pub(super) fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(Method::POST, path, serde_json::to_vec(body)?)
    }

    pub(super) fn check_readiness(&self) -> anyhow::Result<()> {
        match self.exchange(Method::GET, "/readyz", Vec::new())? {
            (StatusCode::OK, _) => Ok(()),
            (status, body) => {
                let reason = String::from_utf8_lossy(&body);
                let reason = reason.lines().next().unwrap_or_default();
                bail!("{} answered {status}: {reason:.200}", self.admin)
            }
        }
    }

    fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<(StatusCode, Vec<u8>)> {
        let admin = &self.admin;
        let mut request = Request::builder()
            .method(method)
            .uri(format!("http://{admin}{path}"))
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(token) = self.token.as_ref().filter(|token| !token.is_empty()) {
            ensure!(
                token.bytes().all(|byte| byte.is_ascii_graphic()),
                "the token has a space or a character that is not ASCII; copy it again from adminToken"
            );
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let mut answer = agent()
            .run(request.body(body)?)
            .map_err(|error| self.explain(error))?;
        let reader = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES);
        let body = reader.read_to_vec().map_err(|error| self.explain(error))?;
        Ok((answer.status(), body))
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<T> {
        let (admin, (status, body)) = (&self.admin, self.exchange(method, path, body)?);
        match (status, serde_json::from_slice(&body)) {
            (StatusCode::OK, _) => serde_json::from_slice(&body).with_context(|| {
                format!("cannot read the answer from {admin}; use the same version of ullage as the broker")
            }),
            (StatusCode::UNAUTHORIZED, Ok(_)) => bail!(
                "the broker at {admin} wants its adminToken; give it with ULLAGE_ADMIN_TOKEN or --token"
            ),
            (_, Ok(Failure { error })) => bail!("the broker at {admin} refused: {error}"),
            (status, Err(_)) => bail!(
                "{admin} answered {status}, and is not an admin API; give --admin the broker's adminListenAddress"
            ),
        }
    }

    fn explain(&self, error: ureq::Error) -> anyhow::Error {
        let cause = match error {
            ureq::Error::Timeout(ureq::Timeout::Global) => {
                return anyhow!(
                    "no answer from {} in {} s; see the broker's log",
                    self.admin,
                    TIMEOUT.as_secs()
                );
            }
            ureq::Error::Io(error) => error.to_string(),
            other => other.to_string(),
        };
        anyhow!(
            "no admin API at {} ({cause}); start a broker with `ullage serve`, or give its \
             adminListenAddress with --admin",
            self.admin
        )
    }
}

/// The token goes to the broker alone: through no proxy, and after no redirect.
fn agent() -> Agent {
    Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(TIMEOUT))
        .build()
        .into()
}
