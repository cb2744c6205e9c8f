//! Where a job's tasks spent their time: the sampled call stacks of each stage.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The limit on the size of the names in an attempt's stacks, since a module can have any number of stacks.
const MAX_PROFILE_BYTES: usize = 16 << 20;
/// About how much memory a name takes besides its text.
const FRAME_OVERHEAD: usize = 32;
const OVERFLOW_FRAME: &str = "[stacks beyond the profile's limit]";

/// The time that one stage's tasks spent in one call stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackTime {
    /// Tells the attempt's stacks apart.
    pub id: u32,
    pub stage: u32,
    /// The outermost call first. What the host did for the task is last, in square brackets.
    pub frames: Vec<String>,
    pub micros: u64,
}

#[derive(Default)]
pub(crate) struct JobProfile {
    stacks: BTreeMap<(u32, Vec<String>), StackTotal>,
    bytes: usize,
}

struct StackTotal {
    id: u32,
    micros: u64,
    has_changed: bool,
}

impl JobProfile {
    pub fn add(&mut self, stage: u32, frames: Vec<String>, micros: u64) {
        let mut key = (stage, frames);
        if !self.stacks.contains_key(&key) {
            let bytes: usize = key.1.iter().map(|name| name.len() + FRAME_OVERHEAD).sum();
            if self.bytes + bytes + FRAME_OVERHEAD <= MAX_PROFILE_BYTES {
                self.bytes += bytes + FRAME_OVERHEAD;
            } else if self.bytes < 2 * MAX_PROFILE_BYTES {
                key.1 = vec![OVERFLOW_FRAME.to_owned()];
                // A job can have any number of stages, so these entries are counted too.
                let is_new = !self.stacks.contains_key(&key);
                self.bytes += usize::from(is_new) * (OVERFLOW_FRAME.len() + 2 * FRAME_OVERHEAD);
            } else {
                return;
            }
        }
        let id = self.stacks.len() as u32;
        let total =
            self.stacks.entry(key).or_insert(StackTotal { id, micros: 0, has_changed: false });
        total.micros = total.micros.saturating_add(micros);
        total.has_changed = true;
    }

    /// The totals that have grown since the last call.
    pub fn take_changed(&mut self) -> Vec<StackTime> {
        let changed = self.stacks.iter_mut().filter_map(|((stage, frames), total)| {
            let StackTotal { id, micros, .. } = *total;
            std::mem::take(&mut total.has_changed).then(|| StackTime {
                id,
                stage: *stage,
                frames: frames.clone(),
                micros,
            })
        });
        changed.collect()
    }

    /// Empties the profile, for another worker to [`merge`](Self::merge).
    pub fn take_all(&mut self) -> Vec<StackTime> {
        std::mem::take(self).take_changed()
    }

    pub fn merge(&mut self, stacks: Vec<StackTime>) {
        for StackTime { stage, frames, micros, .. } in stacks {
            self.add(stage, frames, micros);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack(name: &str) -> Vec<String> {
        vec!["main".to_owned(), name.to_owned()]
    }

    #[test]
    fn another_workers_samples_add_up_and_only_changed_totals_are_reported() {
        let (mut driver, mut other) = (JobProfile::default(), JobProfile::default());
        driver.add(0, stack("a"), 10);
        driver.add(0, stack("b"), 1);
        let first = driver.take_changed();
        other.add(0, stack("a"), 5);
        driver.merge(other.take_all());
        driver.merge(other.take_all());
        assert_eq!(driver.take_changed(), [StackTime { micros: 15, ..first[0].clone() }]);
        assert_eq!(driver.take_changed(), []);
    }

    #[test]
    fn past_the_limit_time_is_still_counted_under_one_name() {
        let mut profile = JobProfile::default();
        (0..100).for_each(|index| profile.add(0, stack(&format!("{index:02}").repeat(1 << 19)), 1));
        let stacks = profile.take_changed();
        assert_eq!(stacks.iter().map(|stack| stack.micros).sum::<u64>(), 100);
        let overflow = stacks.iter().find(|stack| stack.frames == [OVERFLOW_FRAME]).unwrap();
        assert_eq!((stacks.len(), overflow.micros), (16, 85));
    }
}
