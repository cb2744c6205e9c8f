//! A worker as a server of an HAProxy backend. Both of HAProxy's APIs use these types.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

/// Marks the servers that are wisk's to remove; a backend may have others.
pub(super) const NAME_PREFIX: &str = "wisk-";
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A worker as the running HAProxy knows it.
#[derive(Clone, Debug)]
pub(crate) struct ListedServer {
    pub name: String,
    pub address: SocketAddr,
    pub in_maintenance: bool,
    /// It gets no new requests, because its worker is leaving or an operator said so.
    pub is_draining: bool,
}

/// A worker as it asks HAProxy to reach it.
pub(super) struct NewServer {
    pub name: String,
    pub address: SocketAddr,
    pub tls: Option<ServerTls>,
}

pub(super) struct ServerTls {
    pub ca_file: String,
    /// The name that the worker's certificate must have.
    pub name: String,
}

pub(crate) fn server_name(worker_id: impl Display) -> String {
    format!("{NAME_PREFIX}{worker_id}")
}
