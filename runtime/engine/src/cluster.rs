//! The cluster as the engine sees it: the live workers, and the network that reaches them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const MAX_DEPARTURES: usize = 1024;

/// A worker that runs tasks and serves blocks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// A worker that restarts gets a new id.
    pub id: String,
    /// Whatever the [`Network`] needs to reach it.
    pub address: String,
    pub slots: u32,
    /// A draining worker still serves blocks, but takes no new tasks.
    pub draining: bool,
}

/// Carries the engines' messages between workers.
pub trait Network: Send + Sync {
    /// Passes `request` to [`Engine::serve_peer`](crate::Engine::serve_peer) at `address`. A call
    /// may take as long as a task does, so only connecting may time out. Dropping the future must
    /// drop the peer's too.
    fn call(&self, address: &str, request: Bytes) -> BoxFuture<'static, Result<Bytes, String>>;
    /// Where the futures run.
    fn runtime(&self) -> &tokio::runtime::Handle;
    /// Whether bytes to `address` leave this machine, so that compressing them may pay.
    fn is_other_machine(&self, address: &str) -> bool {
        let socket = address.split_once('/').map_or(address, |(socket, _path)| socket);
        !socket.parse::<SocketAddr>().is_ok_and(|socket| socket.ip().is_loopback())
    }
}

#[derive(Default)]
pub(crate) struct Membership(Mutex<MembershipState>);

#[derive(Default)]
struct MembershipState {
    live: Arc<Vec<WorkerInfo>>,
    /// Workers known to have left. One that is merely absent from `live` may be newer than that list.
    departed: VecDeque<String>,
    idle: Vec<String>,
}

impl Membership {
    pub fn set(&self, members: Vec<WorkerInfo>) {
        let mut state = self.0.lock();
        if *state.live == members {
            return;
        }
        let is_live = |id: &String| members.iter().any(|member| member.id == *id);
        let MembershipState { live, departed, .. } = &mut *state;
        departed.extend(live.iter().map(|member| member.id.clone()));
        departed.retain(|id| !is_live(id));
        departed.drain(..departed.len().saturating_sub(MAX_DEPARTURES));
        *live = Arc::new(members);
    }

    pub fn set_idle(&self, ids: Vec<String>) {
        self.0.lock().idle = ids;
    }

    pub fn any_idle(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.0.lock().idle.iter().any(|id| is_wanted(id))
    }

    /// Returns the same `Arc` until the list changes, so callers can compare pointers.
    pub fn live(&self) -> Arc<Vec<WorkerInfo>> {
        Arc::clone(&self.0.lock().live)
    }

    pub fn has_departed(&self, id: &str) -> bool {
        self.0.lock().departed.iter().any(|departed| departed == id)
    }
}
