//! Time and random numbers, behind a trait so that a simulation can supply both.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) trait ClockAndRandom: Send + Sync {
    /// The time since 1970.
    fn now(&self) -> Duration;
    fn sleep(&self, time: Duration);
    /// A number that is random enough to serve as an id among all processes.
    fn random(&self) -> u64;
}

pub(crate) struct SystemClock;

impl ClockAndRandom for SystemClock {
    fn now(&self) -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(self.now())
    }
}
