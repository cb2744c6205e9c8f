//! Carries what tasks log to their driver, once and in order, and the samples of their profile.
//!
//! Text rides on replies, which may overtake each other or be abandoned. So each reply repeats
//! every piece that the driver has not yet confirmed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::StackTime;

/// What rides on a reply.
#[derive(Serialize, Deserialize)]
pub(crate) struct Relayed {
    pub log: Unconfirmed,
    /// Sent only once, since a profile can do without the few that are lost.
    pub stacks: Vec<StackTime>,
}

/// The pieces of a worker's log from number `first` on.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Unconfirmed {
    first: u64,
    pieces: VecDeque<String>,
}

/// How many of a worker's pieces the driver has.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Received(u64);

impl Unconfirmed {
    pub fn push(&mut self, text: String) {
        if !text.is_empty() {
            self.pieces.push_back(text);
        }
    }

    pub fn confirm(&mut self, Received(count): Received) {
        while self.first < count && self.pieces.pop_front().is_some() {
            self.first += 1;
        }
    }
}

impl Received {
    /// Returns the text that is new.
    pub fn accept(&mut self, Unconfirmed { first, pieces }: Unconfirmed) -> String {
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
        let (mut worker, mut driver) = (Unconfirmed::default(), Received::default());
        let [_lost, late, early] = ["a", "b", "c"].map(|text| {
            worker.push(text.to_owned());
            worker.clone()
        });
        assert_eq!(driver.accept(early), "abc");
        assert_eq!(driver.accept(late), "");
        worker.push("d".to_owned());
        worker.confirm(driver);
        assert_eq!(worker.pieces, ["d"]);
        assert_eq!(driver.accept(worker), "d");
    }
}
