//! What engines say to each other. The service only carries the bytes.

mod block_copy;
mod client;
mod executor;
mod members;
mod relay;
mod server;
mod shuffle_locations;
mod wire;

use std::net::SocketAddr;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub(crate) use client::{Peer, Pending};
pub(crate) use executor::RemoteExecutor;
pub(crate) use members::Members;
pub(crate) use server::{Hosted, serve};
pub(crate) use shuffle_locations::PublishedLocations;
pub(crate) use wire::{CopyBlocks, Enlist, Enlisted, Fetch, Payload};

/// A worker that runs tasks and serves blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// New for each process.
    pub id: String,
    /// Whatever the [`Network`] needs to reach it.
    pub address: String,
    pub slots: u32,
    /// It still serves blocks, but takes no new tasks.
    pub draining: bool,
}

/// Carries the engines' messages between workers.
pub trait Network: Send + Sync {
    /// Passes `request` to [`Engine::serve_peer`](crate::Engine::serve_peer) at `address`. It may take as long as a task does,
    /// so only connecting may time out. Dropping the future must drop the peer's too.
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, String>>;
    /// Where the futures run.
    fn runtime(&self) -> &tokio::runtime::Handle;
    /// Whether bytes to `address` leave this machine, so that compressing them may pay.
    fn is_far(&self, address: &str) -> bool {
        let socket = address.split_once('/').map_or(address, |(socket, _path)| socket);
        !socket.parse::<SocketAddr>().is_ok_and(|socket| socket.ip().is_loopback())
    }
}
