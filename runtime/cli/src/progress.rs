//! Shows a running job on stderr: its log, and a bar for each stage on a terminal or plain lines
//! elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use wisk_engine::{ActionReport, RunState, StageReport};

use crate::{failure_echo, terminal, units};

/// How often a long stage is mentioned where there are no bars.
const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// The most of an unfinished line of the log that is held back from a terminal.
const MAX_PARTIAL_LINE_BYTES: usize = 4096;
/// How much of the log's end is kept. It is more than the longest error message.
const MAX_RECENT_LOG_BYTES: usize = 32 << 10;

pub struct ProgressDisplay {
    quiet: bool,
    screen: MultiProgress,
    bars: HashMap<u32, ProgressBar>,
    ended_stages: HashSet<u32>,
    /// When the last reminder was shown, or else when the first action was seen.
    last_reminder: Option<Instant>,
    /// The log's unfinished last line, which is held back because the bars would draw over it.
    partial_line: String,
    /// The end of the log so far.
    recent_log: String,
}

impl ProgressDisplay {
    /// A quiet monitor shows only the job's log.
    pub fn new(quiet: bool) -> Self {
        Self {
            quiet,
            screen: MultiProgress::new(),
            bars: HashMap::new(),
            ended_stages: HashSet::new(),
            last_reminder: None,
            partial_line: String::new(),
            recent_log: String::new(),
        }
    }

    /// Shows the next piece of the job's log.
    pub fn log(&mut self, piece: &str) {
        self.recent_log.push_str(piece);
        let excess = self.recent_log.len().saturating_sub(MAX_RECENT_LOG_BYTES);
        self.recent_log.drain(..self.recent_log.floor_char_boundary(excess));
        self.partial_line.push_str(piece);
        let ready = match self.partial_line.rfind('\n') {
            _ if self.partial_line.len() > MAX_PARTIAL_LINE_BYTES => self.partial_line.len(),
            Some(newline) => newline + 1,
            None => return,
        };
        let rest = self.partial_line.split_off(ready);
        self.write(&self.partial_line);
        self.partial_line = rest;
    }

    /// Shows the last piece of a failed job's log, so that the user sees `message` only once. If
    /// the log repeats the message, the repeat is left out. If the repeat has been shown already,
    /// `message` is replaced.
    pub fn log_before_failure(&mut self, mut piece: &str, message: &mut String) {
        let echo = failure_echo::find(&format!("{}{piece}", self.recent_log), message);
        match echo.map(|start| start.checked_sub(self.recent_log.len())) {
            Some(Some(start)) => piece = &piece[..start],
            Some(None) => *message = "its error is above".to_owned(),
            None => {}
        }
        self.log(piece);
    }

    /// Says something about the job, unless quiet.
    pub fn note(&self, message: &str) {
        if !self.quiet {
            self.write(&format!("{message}\n"));
        }
    }

    /// Shows the stages' progress. `actions` may include actions that have not changed.
    pub fn actions(&mut self, actions: &[ActionReport]) {
        if self.quiet || actions.is_empty() {
            return;
        }
        let last_reminder = *self.last_reminder.get_or_insert_with(Instant::now);
        let remind = self.screen.is_hidden() && last_reminder.elapsed() >= REMINDER_INTERVAL;
        for stage in actions.iter().flat_map(|action| &action.stages) {
            match stage.state {
                RunState::Pending | RunState::Skipped => {}
                RunState::Running if remind => {
                    self.last_reminder = Some(Instant::now());
                    self.note(&summary(stage));
                }
                RunState::Running => self.update_bar(stage),
                _ => self.finish_stage(stage),
            }
        }
    }

    /// Forgets the stages so far, since a new attempt numbers its own from 0.
    pub fn restart(&mut self) {
        self.bars.clear();
        self.ended_stages.clear();
    }

    /// Clears the bars and shows what is left of the log, and the job's counters.
    pub fn finish(&mut self, counters: &BTreeMap<String, i64>) {
        self.bars.clear();
        if !self.partial_line.is_empty() {
            self.log("\n");
        }
        for (name, value) in counters {
            self.note(&format!("counter {}: {value}", terminal::escape_line(name)));
        }
    }

    fn update_bar(&mut self, stage: &StageReport) {
        if self.screen.is_hidden() {
            return;
        }
        let bar = self.bars.entry(stage.id).or_insert_with(|| {
            let template = "{prefix} {bar:24.cyan/black.bright} {pos}/{len} {elapsed} {wide_msg}";
            let bar = self.screen.add(bar(template, stage.tasks.into()));
            bar.set_prefix(format!("stage {}", stage.id));
            bar.set_message(pipeline(stage));
            bar.enable_steady_tick(Duration::from_millis(500));
            bar
        });
        bar.set_position(stage.tasks_done.into());
    }

    fn finish_stage(&mut self, stage: &StageReport) {
        self.bars.remove(&stage.id);
        if self.ended_stages.insert(stage.id) {
            self.note(&summary(stage));
        }
    }

    fn write(&self, text: &str) {
        // Progress that nobody can read is no reason to stop a job.
        let _ =
            self.screen.suspend(|| io::stderr().write_all(terminal::escape_text(text).as_bytes()));
    }
}

/// The progress bar of an upload or a download. It shows only on a terminal.
pub fn transfer_bar(path: &str, size: Option<u64>) -> ProgressBar {
    let template = match size {
        Some(_) => "{bar:24.cyan/black.bright} {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}",
        None => "{bytes} {bytes_per_sec} {wide_msg}",
    };
    bar(template, size.unwrap_or(0)).with_message(terminal::escape_line(path).into_owned())
}

fn bar(template: &str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(length)
        .with_style(style.progress_chars("━╸━"))
        .with_finish(ProgressFinish::AndClear)
}

fn summary(stage: &StageReport) -> String {
    let tasks = units::count(stage.tasks, "task");
    let done = stage.tasks_done;
    let outcome = match (stage.state, stage.started_ms.zip(stage.finished_ms)) {
        (RunState::Succeeded, Some((start, end))) => {
            format!("{tasks} in {}", units::duration(end.saturating_sub(start)))
        }
        (RunState::Failed, _) => format!("failed after {done} of {tasks}"),
        (RunState::Cancelled, _) => format!("stopped after {done} of {tasks}"),
        _ => format!("{done} of {tasks} done"),
    };
    format!("stage {}: {outcome} ({})", stage.id, pipeline(stage))
}

/// The stage's operators on one short line.
fn pipeline(stage: &StageReport) -> String {
    let mut names: Vec<&str> = stage.operators.iter().map(|operator| &*operator.name).collect();
    if names.len() > 6 {
        names.splice(2..names.len() - 3, ["..."]);
    }
    terminal::escape_line(&names.join(" > ")).into_owned()
}
