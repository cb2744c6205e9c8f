//! Collects an attempt's progress until someone takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use wisk_abi::{Fault, FaultCode};

use crate::plan::{ActionPlan, PlannedRdd, StageIndex};
use crate::progress::now_ms;
use crate::scheduler::{TaskRun, TaskRunId};
use crate::{
    ActionReport, OperatorReport, ProgressUpdate, RunMetrics, RunState, StageReport, TaskReport,
};

/// The error of a timeout or a cancel names at most this many of the tasks that it interrupted.
const MAX_TASKS_NAMED: usize = 3;

#[derive(Default)]
pub(super) struct ProgressTracker {
    tasks_done: u64,
    tasks_total: u64,
    stages_begun: u32,
    replayed_actions: u32,
    /// The running action, and whether it has changed.
    action: Option<(ActionReport, bool)>,
    ended_actions: Vec<ActionReport>,
    /// The size of `ended_actions`, in which a stage counts once for every operator that it shows.
    ended_stages: usize,
    /// The runs that have been launched. Their `started_ms` is the time of the launch.
    launched: BTreeMap<TaskRunId, TaskReport>,
    /// The launched runs that are known to have got a slot. Others are reported only when they end.
    running: BTreeMap<TaskRunId, TaskReport>,
    unreported: BTreeSet<TaskRunId>,
    ended_tasks: Vec<TaskReport>,
    counters: Option<BTreeMap<String, i64>>,
    /// A line for each of the tasks that had run longest when the attempt was stopped.
    interrupted: String,
    is_closed: bool,
}

/// What the executor reported about a run.
#[derive(Default)]
pub(super) struct TaskRunDetails {
    pub started_ms: Option<u64>,
    pub error: Option<Fault>,
    pub figures: RunMetrics,
}

impl ProgressTracker {
    /// Returns the id of the action's first stage.
    pub fn begin_action(&mut self, id: u32, plan: &ActionPlan) -> u32 {
        let first = self.stages_begun;
        let stage_id = |index: StageIndex| first.saturating_add(index as u32);
        self.stages_begun = stage_id(plan.stages.len());
        let stages = plan.stages.iter().enumerate().map(|(index, stage)| StageReport {
            id: stage_id(index),
            parents: stage.parents.iter().copied().map(stage_id).collect(),
            tasks: stage.tasks,
            tasks_done: 0,
            skipped: true,
            state: RunState::Skipped,
            operators: stage.shown_rdds().map(|index| operator(&plan.rdds[index])).collect(),
            started_ms: None,
            finished_ms: None,
            figures: RunMetrics::default(),
        });
        let report = ActionReport {
            id,
            name: plan.name.clone(),
            site: plan.site.clone(),
            state: RunState::Running,
            started_ms: now_ms(),
            finished_ms: None,
            error: None,
            replayed: false,
            stages: stages.collect(),
        };
        self.action = Some((report, true));
        first
    }

    /// Shows an action that an earlier attempt finished, with all its stages skipped.
    pub fn action_replayed(&mut self, id: u32, plan: &ActionPlan, result: &Result<(), Fault>) {
        self.begin_action(id, plan);
        self.action.iter_mut().for_each(|(action, _)| action.replayed = true);
        self.replayed_actions = id.saturating_add(1);
        self.end_action(result, None);
    }

    pub fn stage_changed(&mut self, index: StageIndex, state: RunState, done: u32) {
        let Some((action, has_changed)) = &mut self.action else { return };
        *has_changed = true;
        let stage = &mut action.stages[index];
        if std::mem::take(&mut stage.skipped) {
            self.tasks_total += u64::from(stage.tasks);
        }
        self.tasks_done = self.tasks_done + u64::from(done) - u64::from(stage.tasks_done);
        stage.tasks_done = done;
        if std::mem::replace(&mut stage.state, state) != state {
            stage.finished_ms = (state == RunState::Succeeded).then(now_ms);
            if state != RunState::Pending {
                stage.started_ms.get_or_insert_with(now_ms);
            }
        }
    }

    pub fn run_launched(&mut self, run: &TaskRun, worker: &str) {
        let Some((action, _)) = &self.action else { return };
        let report = TaskReport {
            action: action.id,
            stage: action.stages[run.task.stage].id,
            partition: run.task.partition,
            attempt: run.attempt,
            worker: worker.to_owned(),
            speculative: run.speculative,
            state: RunState::Running,
            started_ms: now_ms(),
            finished_ms: None,
            error: None,
            figures: RunMetrics::default(),
        };
        self.launched.insert(run.id, report);
    }

    /// Each run comes with the time since it started.
    pub fn runs_started(&mut self, runs: Vec<(TaskRunId, Duration)>) {
        for (run, age) in runs {
            let launched = self.launched.get(&run).filter(|_| !self.running.contains_key(&run));
            let Some(report) = launched.cloned() else { continue };
            let started_ms = now_ms().saturating_sub(age.as_millis() as u64).max(report.started_ms);
            self.running.insert(run, TaskReport { started_ms, ..report });
            self.unreported.insert(run);
        }
    }

    /// Call this when the attempt is cancelled, before its runs are retired.
    pub fn record_interrupted_tasks(&mut self) {
        let Some((action, _)) = &self.action else { return };
        let mut tasks: Vec<_> = self.running.values().filter(|task| !task.speculative).collect();
        tasks.sort_by_key(|task| task.started_ms);
        let line = |task: &&TaskReport| {
            let TaskReport { stage, partition, worker, started_ms, .. } = task;
            let secs = now_ms().saturating_sub(*started_ms) as f64 / 1000.0;
            format!(
                "\n  stage {stage}, partition {partition} of `{}` at {} had run for {secs:.1}s \
                 on worker {worker}",
                action.name, action.site
            )
        };
        self.interrupted = tasks.iter().take(MAX_TASKS_NAMED).map(line).collect();
        if let more @ 1.. = tasks.len().saturating_sub(MAX_TASKS_NAMED) {
            self.interrupted += &format!("\n  and {more} more had started since");
        }
    }

    /// Names the tasks that a timeout or a cancel interrupted, after the fault's first line.
    pub fn with_interrupted_tasks(&self, mut fault: Fault) -> Fault {
        if [FaultCode::Timeout, FaultCode::Cancelled].contains(&fault.code) {
            let line_end = fault.message.find('\n').unwrap_or(fault.message.len());
            fault.message.insert_str(line_end, &self.interrupted);
        }
        fault
    }

    pub fn run_retired(&mut self, run: &TaskRun, state: RunState, details: TaskRunDetails) {
        let TaskRunDetails { started_ms, error, figures } = details;
        if let (Some((action, _)), RunState::Succeeded) = (&mut self.action, state) {
            action.stages[run.task.stage].figures.add(&figures);
        }
        self.unreported.remove(&run.id);
        let started_ms = started_ms.or(self.running.remove(&run.id).map(|task| task.started_ms));
        if let Some(report) = self.launched.remove(&run.id) {
            // Another worker's clock may differ, but the run lay between its launch and now.
            let now = now_ms().max(report.started_ms);
            // A run that was cancelled while it waited for a slot has a duration of zero.
            let started_ms = started_ms.map_or(now, |at| at.clamp(report.started_ms, now));
            let ran = Some(figures.run_micros).filter(|micros| *micros > 0);
            let finished_ms = Some(ran.map_or(now, |micros| now.min(started_ms + micros / 1000)));
            self.ended_tasks.push(TaskReport {
                state,
                started_ms,
                finished_ms,
                error,
                figures,
                ..report
            });
        }
    }

    /// The stage in which the running action's tasks have spent the most time.
    pub fn busiest_stage(&self) -> Option<(StageIndex, &StageReport)> {
        let (action, _) = self.action.as_ref()?;
        action.stages.iter().enumerate().max_by_key(|(_, stage)| stage.figures.run_micros)
    }

    /// `failed_stage` is the one whose task caused the error, if any did.
    pub fn end_action(&mut self, result: &Result<(), Fault>, failed_stage: Option<StageIndex>) {
        let Some((mut action, _)) = self.action.take() else { return };
        let now = Some(now_ms());
        for (index, stage) in action.stages.iter_mut().enumerate() {
            if matches!(stage.state, RunState::Pending | RunState::Running) {
                let has_failed = failed_stage == Some(index);
                stage.state = if has_failed { RunState::Failed } else { RunState::Cancelled };
                stage.finished_ms = now;
            }
        }
        action.state = match result {
            Ok(()) => RunState::Succeeded,
            Err(fault) if fault.code == FaultCode::Cancelled => RunState::Cancelled,
            Err(_) => RunState::Failed,
        };
        let should_show_error = action.state == RunState::Failed || !self.interrupted.is_empty();
        let error = result.clone().err().filter(|_| should_show_error);
        action.error = error.map(|fault| self.with_interrupted_tasks(fault));
        action.finished_ms = now;
        self.ended_stages += action.stages.iter().map(|stage| stage.operators.len()).sum::<usize>();
        self.ended_actions.push(action);
    }

    pub fn counters_changed(&mut self, totals: &BTreeMap<String, i64>) {
        self.counters = Some(totals.clone());
    }

    /// About how many rows wait to be taken.
    pub fn backlog(&self) -> usize {
        self.ended_tasks.len() + self.ended_stages
    }

    pub fn close(&mut self) {
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Takes everything that changed, except the log and the profile.
    pub fn take(&mut self) -> ProgressUpdate {
        let mut actions = std::mem::take(&mut self.ended_actions);
        self.ended_stages = 0;
        if let Some((action, has_changed @ true)) = &mut self.action {
            actions.push(action.clone());
            *has_changed = false;
        }
        let mut tasks = std::mem::take(&mut self.ended_tasks);
        let unreported = std::mem::take(&mut self.unreported);
        tasks.extend(unreported.iter().filter_map(|run| self.running.get(run)).cloned());
        ProgressUpdate {
            tasks_done: self.tasks_done,
            tasks_total: self.tasks_total,
            replayed_actions: self.replayed_actions,
            actions,
            tasks,
            counters: self.counters.take(),
            ..ProgressUpdate::default()
        }
    }
}

fn operator(rdd: &PlannedRdd) -> OperatorReport {
    OperatorReport { name: rdd.operator.clone(), site: rdd.site.clone(), cached: rdd.cached }
}
