//! The list of workers that HAProxy routes to, edited through either of HAProxy's APIs.

mod backend;
mod client;
mod data_plane;
mod registration;
mod runtime_api;

pub(crate) use backend::server_name;
pub use client::Proxy;
pub use registration::Registration;
