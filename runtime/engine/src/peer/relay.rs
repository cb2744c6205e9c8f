//! Carries tasks' log text and profile samples from other workers to the driver.
//!
//! The text is attached to replies, which may overtake each other or be abandoned. So each reply
//! repeats every piece that the driver has not yet acknowledged, and the driver skips those that it
//! has.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::StackTime;

/// The log text and samples that are attached to a reply.
#[derive(Serialize, Deserialize)]
pub(crate) struct RelayedOutput {
    pub log: UnacknowledgedLog,
    /// Sent only once, since a profile can do without the few that are lost.
    pub stacks: Vec<StackTime>,
}

/// The pieces of a worker's log from number `first` on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct UnacknowledgedLog {
    first: u64,
    pieces: VecDeque<String>,
}

/// How many pieces of a worker's log the driver has received.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct LogAck(u64);

impl UnacknowledgedLog {
    pub fn push(&mut self, text: String) {
        if !text.is_empty() {
            self.pieces.push_back(text);
        }
    }

    pub fn acknowledge(&mut self, LogAck(count): LogAck) {
        while self.first < count && self.pieces.pop_front().is_some() {
            self.first += 1;
        }
    }
}

impl LogAck {
    /// Returns the text that is new.
    pub fn accept(&mut self, UnacknowledgedLog { first, pieces }: UnacknowledgedLog) -> String {
        let known = self.0.saturating_sub(first) as usize;
        self.0 = self.0.max(first + pieces.len() as u64);
        pieces.into_iter().skip(known).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_arrives_once_and_in_order_though_replies_are_lost_or_late() {
        let (mut worker, mut driver) = (UnacknowledgedLog::default(), LogAck::default());
        let [_lost, late, early] = ["a", "b", "c"].map(|text| {
            worker.push(text.to_owned());
            worker.clone()
        });
        assert_eq!(driver.accept(early), "abc");
        assert_eq!(driver.accept(late), "");
        worker.push("d".to_owned());
        worker.acknowledge(driver);
        assert_eq!(worker.pieces, ["d"]);
        assert_eq!(driver.accept(worker), "d");
    }
}
