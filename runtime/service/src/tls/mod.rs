//! TLS for the connections to Postgres and to workers.

mod config;
mod pem;
mod provider;
mod simple_certificate;
mod verifier;
mod workers;

pub(crate) use config::{certificate_resolver, client_config};
pub(crate) use pem::Pem;
pub(crate) use provider::provider;
pub(crate) use verifier::{Authorities, RequiredName, Verifier};
pub use workers::WorkerTls;
