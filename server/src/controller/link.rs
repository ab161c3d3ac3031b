//! The connections to one voter.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ullage_protocol::client::{ClientError, Connection, Request, Response};
use ullage_protocol::request::ULLAGE_DESCRIBE_VOTER;

use super::messages::Description;
use crate::dial::Dialer;

/// Further connections are closed after their call.
const MAX_IDLE: usize = 4;
const DESCRIBE_TIMEOUT: Duration = Duration::from_millis(700);

/// A voter answers a connection's requests in turn. So each call has a connection to itself, and a
/// call that is given up takes its connection with it.
pub(super) struct Link {
    pub(super) address: String,
    dialer: Dialer,
    idle: Mutex<Vec<Connection>>,
}

impl Link {
    pub(super) fn new(address: &str, dialer: &Dialer) -> Self {
        Self {
            address: address.into(),
            dialer: dialer.clone(),
            idle: Mutex::default(),
        }
    }

    /// The request may arrive twice.
    pub(super) async fn call(&self, request: Request, limit: Duration) -> anyhow::Result<Response> {
        let address = &self.address;
        match tokio::time::timeout(limit, self.exchange(request.timeout(limit))).await {
            Ok(Err(ClientError::Connect { cause, .. })) => {
                Err(anyhow!("{address} cannot be reached ({cause})"))
            }
            Err(_) | Ok(Err(ClientError::Timeout { .. })) => {
                Err(anyhow!("{address} does not answer"))
            }
            Ok(outcome) => Ok(outcome?),
        }
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        request: Request,
        limit: Duration,
    ) -> anyhow::Result<T> {
        self.decode(self.call(request, limit).await?)
    }

    pub(super) async fn describe(&self) -> anyhow::Result<Description> {
        self.ask(Request::new(ULLAGE_DESCRIBE_VOTER), DESCRIBE_TIMEOUT)
            .await
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, response: Response) -> anyhow::Result<T> {
        let address = &self.address;
        let response = response
            .success()
            .map_err(|error| anyhow!("{address} {error}"))?;
        serde_json::from_slice(&response.body)
            .with_context(|| format!("{address} gave an answer that is not a voter's"))
    }

    async fn exchange(&self, request: Request) -> Result<Response, ClientError> {
        loop {
            let kept = self.idle().pop();
            let was_kept = kept.is_some();
            let connection = match kept {
                Some(connection) => connection,
                None => self.dialer.connect(&self.address).await?,
            };
            match connection.call(request.clone()).await {
                // The voter has closed it for being idle, or has started again.
                Err(ClientError::Closed { .. }) if was_kept => {}
                Err(error) => return Err(error),
                Ok(response) => {
                    let mut idle = self.idle();
                    idle.push(connection);
                    idle.truncate(MAX_IDLE);
                    return Ok(response);
                }
            }
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().expect("a panic aborts the process")
    }
}

/// These bodies are plain JSON, and not RocketMQ's dialect of it.
pub(super) fn encode(body: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(body).expect("every key is text or a number")
}
