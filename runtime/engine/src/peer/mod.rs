//! The messages between engines, and the client that sends them. The service only carries the bytes.

mod client;
pub(crate) mod relay;
mod shuffle_locations;
pub(crate) mod wire;

pub(crate) use client::{PeerClient, PendingReply, RPC_TIMEOUT};
pub(crate) use shuffle_locations::{CachedLocations, PublishedLocations, ShuffleLocations};
