//! The operator's settings for a worker.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::proxy::Proxy;
use crate::secret_keys::SecretKeys;
use crate::tls::WorkerTls;

pub struct WorkerConfig {
    pub listen: SocketAddr,
    pub internal_listen: SocketAddr,
    /// The host name at which other machines reach this worker. A port on loopback does not use it.
    pub advertise_host: Option<String>,
    /// Authenticates calls between workers. By default it is the cluster's own secret, which
    /// Postgres keeps.
    pub internal_secret: Option<String>,
    pub secret_keys: Arc<SecretKeys>,
    /// Applies to both ports, and to calls to other workers.
    pub tls: Option<WorkerTls>,
    pub proxy: Option<Proxy>,
    pub drivers: u32,
    pub lease: Duration,
    pub grace: Duration,
    /// How long a client may stall.
    pub client_timeout: Duration,
    /// The size of the pool. The lease and LISTEN each have one more connection.
    pub database_connections: usize,
    /// Uses no LISTEN, NOTIFY or prepared statement, as behind a pooler.
    pub poll_only: bool,
}
