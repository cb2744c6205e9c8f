//! How many workers the current version should have, and which workers should drain.

/// What YARN calls a component instance: one worker of a service, with or without a container.
#[derive(Clone)]
pub(super) struct Instance {
    pub service: String,
    pub name: String,
    /// The id of its live container.
    pub container: Option<String>,
    pub is_serving: bool,
    pub is_draining: bool,
}

pub(super) struct ScalingPlan<'a> {
    /// The instances that the current version lacks.
    pub missing: usize,
    pub to_drain: Vec<&'a Instance>,
    /// Whether the current version alone has the wanted number of serving workers.
    pub is_complete: bool,
}

/// While `old` versions have workers, the total may be one above `wanted`. An old worker drains
/// only once a new one serves, so a version that cannot start replaces nothing.
pub(super) fn plan<'a>(
    wanted: usize,
    current: &'a [Instance],
    old: &'a [Instance],
) -> ScalingPlan<'a> {
    let (current_active, old_active) = (active(current), active(old));
    let max_current = (wanted + 1).saturating_sub(old.len()).max(1);
    let target = max_current.max(current_active.len()).min(wanted);
    let serving = current_active.iter().filter(|instance| instance.is_serving).count();
    let missing = target.saturating_sub(current_active.len());
    let surplus = current_active.into_iter().skip(target);
    let replaced = old_active.into_iter().skip(wanted.saturating_sub(serving));
    ScalingPlan {
        missing,
        to_drain: surplus.chain(replaced).collect(),
        is_complete: serving >= wanted,
    }
}

/// The instances that are not draining, with those most worth keeping first.
fn active(instances: &[Instance]) -> Vec<&Instance> {
    let mut active: Vec<_> = instances.iter().filter(|instance| !instance.is_draining).collect();
    active.sort_by_key(|instance| (!instance.is_serving, instance.container.is_none()));
    active
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is an instance, and its name: `s` serves, `d` drains and `w` waits for a container.
    fn check(wanted: usize, current: &str, old: &str, missing: usize, to_drain: &[&str]) {
        let instances = |service: &str, letters: &str| -> Vec<Instance> {
            let instance = |letter: char| Instance {
                service: service.to_owned(),
                name: letter.to_string(),
                container: (letter != 'w').then(String::new),
                is_serving: letter == 's',
                is_draining: letter == 'd',
            };
            letters.chars().map(instance).collect()
        };
        let (current, old) = (instances("new", current), instances("old", old));
        let plan = plan(wanted, &current, &old);
        let drained: Vec<_> =
            plan.to_drain.iter().map(|it| format!("{} {}", it.service, it.name)).collect();
        assert_eq!(plan.missing, missing);
        assert_eq!(drained, to_drain);
    }

    #[test]
    fn the_count_rises_at_once_and_falls_by_those_that_do_not_serve_first() {
        check(3, "", "", 3, &[]);
        check(3, "sdd", "", 2, &[]);
        check(1, "wss", "", 0, &["new s", "new w"]);
        check(0, "s", "s", 0, &["new s", "old s"]);
    }

    #[test]
    fn a_new_version_takes_over_one_worker_at_a_time() {
        check(3, "", "sss", 1, &[]);
        check(3, "w", "sss", 0, &[]);
        check(3, "s", "sss", 0, &["old s"]);
        check(3, "s", "ssd", 0, &[]);
        check(3, "s", "ss", 1, &[]);
        check(3, "sss", "s", 0, &["old s"]);
    }

    #[test]
    fn old_workers_that_do_not_serve_go_first_and_hold_up_nothing() {
        check(3, "s", "wss", 0, &["old w"]);
        check(2, "s", "ww", 0, &["old w"]);
    }
}
