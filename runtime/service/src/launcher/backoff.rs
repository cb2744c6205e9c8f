//! The pause after a failure, which doubles while failures keep coming.

use std::time::{Duration, Instant};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Backoff {
    pause: Duration,
    until: Option<Instant>,
}

impl Backoff {
    pub fn record_failure(&mut self, now: Instant) -> Duration {
        let is_repeat = self.until.is_some_and(|until| now < until + MAX_BACKOFF);
        self.pause = if is_repeat { (self.pause * 2).min(MAX_BACKOFF) } else { FIRST_BACKOFF };
        self.until = Some(now + self.pause);
        self.pause
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now >= until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_a_bound_and_a_calm_spell_resets_it() {
        let (mut backoff, mut now) = (Backoff::default(), Instant::now());
        assert!(backoff.is_over(now));
        for seconds in [1, 2, 4, 8, 16, 30, 30] {
            let pause = backoff.record_failure(now);
            assert_eq!(pause.as_secs(), seconds);
            assert!(!backoff.is_over(now + pause / 2));
            now += pause;
            assert!(backoff.is_over(now));
        }
        assert_eq!(backoff.record_failure(now + MAX_BACKOFF), FIRST_BACKOFF);
    }
}
