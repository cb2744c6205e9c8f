//! Asks an address whether a worker is there.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use reqwest::Client;

use crate::http_client::cluster_http_client;
use crate::tls::{self, Verifier};
use crate::wire;

const TIMEOUT: Duration = Duration::from_secs(2);
/// A worker that does not answer for this long is treated as dead. If it wakes, it registers with
/// HAProxy again.
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) enum ProbeOutcome {
    Answers {
        id: String,
        draining: bool,
        container: Option<String>,
    },
    /// Nothing listens there, or something that is not a worker.
    Gone,
    /// Frozen, cut off, or only slow.
    Silent,
}

pub(super) struct HealthChecker(Client);

impl HealthChecker {
    pub fn new() -> Result<Self> {
        // A probe sends nothing secret and can only cause a removal, so any certificate will do.
        let tls = tls::client_config(Verifier::accept_any())?.with_no_client_auth();
        Ok(Self(cluster_http_client().tls_backend_preconfigured(tls).timeout(TIMEOUT).build()?))
    }

    pub async fn probe(&self, address: SocketAddr, uses_tls: bool) -> ProbeOutcome {
        let scheme = if uses_tls { "https" } else { "http" };
        let request = self.0.get(format!("{scheme}://{address}/healthz"));
        match async { request.send().await?.bytes().await }.await {
            Ok(body) => match serde_json::from_slice::<wire::Health>(&body) {
                Ok(wire::Health { id, status, container, .. }) => {
                    ProbeOutcome::Answers { id, draining: status == "draining", container }
                }
                Err(_) => ProbeOutcome::Gone,
            },
            Err(error) if error.is_connect() && !error.is_timeout() => ProbeOutcome::Gone,
            Err(_) => ProbeOutcome::Silent,
        }
    }
}
