//! The live workers, as the service last gave them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Member;

const DEPARTURES_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(crate) struct Members(Mutex<Roll>);

#[derive(Default)]
struct Roll {
    live: Arc<Vec<Member>>,
    /// Being absent from `live` says less: the worker may be newer than the list.
    departed: VecDeque<String>,
    idle: Vec<String>,
}

impl Members {
    pub fn set(&self, members: Vec<Member>) {
        let mut roll = self.0.lock();
        if *roll.live == members {
            return;
        }
        let is_live = |id: &String| members.iter().any(|member| member.id == *id);
        let Roll { live, departed, .. } = &mut *roll;
        departed.extend(live.iter().map(|member| member.id.clone()));
        departed.retain(|id| !is_live(id));
        departed.drain(..departed.len().saturating_sub(DEPARTURES_REMEMBERED));
        *live = Arc::new(members);
    }

    pub fn set_idle(&self, ids: Vec<String>) {
        self.0.lock().idle = ids;
    }

    pub fn any_idle(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.0.lock().idle.iter().any(|id| is_wanted(id))
    }

    /// The same allocation for as long as nothing changes.
    pub fn live(&self) -> Arc<Vec<Member>> {
        Arc::clone(&self.0.lock().live)
    }

    pub fn has_departed(&self, id: &str) -> bool {
        self.0.lock().departed.iter().any(|departed| departed == id)
    }
}
