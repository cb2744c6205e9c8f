//! Limits each tenant's requests to this worker, by the generic cell rate algorithm (GCRA).

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const SECOND: Duration = Duration::from_secs(1);

/// For each tenant with a ceiling, the time at which its next request would be due if all its
/// requests had come at exactly the allowed rate.
#[derive(Default)]
pub(super) struct RateLimiter(Mutex<HashMap<String, Instant>>);

impl RateLimiter {
    /// A second's worth may come at once. A request that is refused does not count.
    pub(super) fn allows(&self, tenant: &str, per_second: u32, now: Instant) -> bool {
        let mut tenants = self.0.lock();
        let next_due = tenants.entry(tenant.to_owned()).or_insert(now);
        let next = (*next_due).max(now) + SECOND / per_second.max(1);
        let is_allowed = next <= now + SECOND;
        if is_allowed {
            *next_due = next;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_gets_one_seconds_worth_and_then_the_rate() {
        let (rates, start) = (RateLimiter::default(), Instant::now());
        let allowed = |tenant, millis| {
            let now = start + Duration::from_millis(millis);
            (0..100).filter(|_| rates.allows(tenant, 10, now)).count()
        };
        let counts = [("a", 0), ("b", 0), ("a", 50), ("a", 300), ("a", 60_000)];
        assert_eq!(counts.map(|(tenant, millis)| allowed(tenant, millis)), [10, 10, 0, 3, 10]);
    }
}
