//! wisk as a service: the queue in Postgres, the HTTP API, workers and their launcher.

mod api;
mod error_code;
mod http;
mod http_client;
pub mod launcher;
mod metrics;
pub mod proxy;
mod repeated_error_log;
mod schedules;
mod secret_keys;
mod server;
pub mod speedscope;
pub mod store;
pub mod tables;
mod tls;
mod version;
pub mod web;
pub mod wire;
mod worker;

pub use http_client::user_http_client;
pub use secret_keys::SecretKeys;
pub use server::WorkerServer;
pub use tls::WorkerTls;
pub use worker::{GarbageCollectionCounts, WorkerConfig, collect_garbage};
