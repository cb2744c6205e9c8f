//! How many workers the queue calls for.

use std::num::NonZero;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub struct AutoscaleConfig {
    pub max_workers: u32,
    /// Queued and running jobs that one worker is enough for.
    pub jobs_per_worker: NonZero<u32>,
    /// How long the queue must call for fewer workers before any is drained.
    pub cooldown: Duration,
}

/// The count rises at once and falls only after a cooldown, so that a bursty queue does not keep
/// starting and stopping workers.
#[derive(Default)]
pub(super) struct Autoscaler {
    /// The count being held, and when the queue last called for that many.
    held: Option<(u32, Instant)>,
}

impl Autoscaler {
    pub fn desired_workers(
        &mut self,
        rule: &AutoscaleConfig,
        jobs: u64,
        serving: u32,
        now: Instant,
    ) -> u32 {
        let needed = jobs.div_ceil(rule.jobs_per_worker.get().into());
        let needed = u32::try_from(needed).unwrap_or(u32::MAX).min(rule.max_workers);
        // A launcher that has just become the leader keeps the workers that it finds for one
        // cooldown.
        let (held, since) = self.held.get_or_insert((serving.min(rule.max_workers), now));
        if needed >= *held || now - *since >= rule.cooldown {
            (*held, *since) = (needed, now);
        }
        *held
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(serving: u32, jobs_at_second: &[(u64, u64)]) -> Vec<u32> {
        let rule = AutoscaleConfig {
            max_workers: 5,
            jobs_per_worker: NonZero::new(4).unwrap(),
            cooldown: Duration::from_secs(60),
        };
        let (mut autoscaler, start) = (Autoscaler::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        jobs_at_second
            .iter()
            .map(|&(jobs, second)| autoscaler.desired_workers(&rule, jobs, serving, at(second)))
            .collect()
    }

    #[test]
    fn the_count_rises_at_once_up_to_the_maximum() {
        assert_eq!(counts(0, &[(0, 0), (4, 1), (5, 2), (u64::MAX, 3)]), [0, 1, 2, 5]);
    }

    #[test]
    fn the_count_falls_only_after_a_whole_cooldown_of_less_work() {
        assert_eq!(counts(0, &[(12, 0), (0, 50), (12, 55), (4, 114), (4, 115)]), [3, 3, 3, 3, 1]);
    }

    #[test]
    fn a_new_leader_keeps_the_workers_that_it_finds_for_a_cooldown() {
        assert_eq!(counts(4, &[(0, 0), (0, 59), (0, 60)]), [4, 4, 0]);
    }
}
