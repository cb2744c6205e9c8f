//! The functions in which a profiled job's tasks spent the most time.

use std::collections::{BTreeMap, BTreeSet};

use wisk_service::speedscope::{FrameOrigin, ProfileFile};

use crate::{terminal, units};

const MAX_FUNCTIONS: usize = 12;

/// In microseconds.
#[derive(Clone, Copy, Default)]
struct FunctionTime {
    /// The time in the function itself.
    own: u64,
    /// The time in the function and all that it called.
    total: u64,
}

/// A table over all stages, by the time in each function itself.
pub fn describe(profile: &ProfileFile) -> String {
    let mut times = BTreeMap::<usize, FunctionTime>::new();
    let mut whole = 0;
    for stage in &profile.profiles {
        for (stack, &micros) in stage.samples.iter().zip(&stage.weights) {
            whole += micros;
            // A function that calls itself counts once.
            for &frame in BTreeSet::from_iter(stack) {
                let time = times.entry(frame).or_default();
                time.total += micros;
                time.own += if stack.last() == Some(&frame) { micros } else { 0 };
            }
        }
    }
    if whole == 0 {
        return "profile: there is no sample, since no task ran for long enough".to_owned();
    }
    let frames = &profile.shared.frames;
    let mut functions: Vec<_> =
        times.into_iter().filter_map(|(index, time)| Some((frames.get(index)?, time))).collect();
    functions.sort_by_key(|(_, time)| std::cmp::Reverse((time.own, time.total)));

    let percent = |micros: u64| 100.0 * micros as f64 / whole as f64;
    let mut text =
        format!("profile: {} of task time\n  self  total  function", units::duration(whole / 1000));
    for (frame, FunctionTime { own, total }) in
        functions.iter().take(MAX_FUNCTIONS).filter(|it| it.1.own > 0)
    {
        let name = terminal::escape_text(&frame.name);
        text += &format!("\n{:>5.1}% {:>5.1}%  {name}", percent(*own), percent(*total));
    }
    if functions.iter().all(|(frame, _)| frame.origin != FrameOrigin::Job) {
        text += "\nA function that was inlined counts as its caller; mark it #[inline(never)] to see it.";
    }
    text
}
