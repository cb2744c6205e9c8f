//! Shows a running job on stderr: its log, and a bar for each stage on a terminal or plain lines
//! elsewhere.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use wisk_engine::{ActionReport, RunState, StageReport};

use crate::{failure_echo, terminal, units};

/// How often a long stage is mentioned where there are no bars.
const REMINDER: Duration = Duration::from_secs(10);
/// The most of an unfinished line of the log that is held back from a terminal.
const LONGEST_HELD_LINE: usize = 4096;
/// More than an error's message may have.
const REMEMBERED_LOG_BYTES: usize = 32 << 10;

pub struct Monitor {
    quiet: bool,
    screen: MultiProgress,
    bars: HashMap<u32, ProgressBar>,
    ended_stages: HashSet<u32>,
    /// When the first action was seen, and then the last reminder given.
    reminded: Option<Instant>,
    /// Bars are drawn over an unfinished line, so the log's last one waits here.
    held: String,
    /// The end of the log so far.
    recent_log: String,
}

impl Monitor {
    /// A quiet monitor shows only the job's log.
    pub fn new(quiet: bool) -> Self {
        Self {
            quiet,
            screen: MultiProgress::new(),
            bars: HashMap::new(),
            ended_stages: HashSet::new(),
            reminded: None,
            held: String::new(),
            recent_log: String::new(),
        }
    }

    /// Shows the next piece of the job's log.
    pub fn log(&mut self, piece: &str) {
        self.recent_log.push_str(piece);
        let excess = self.recent_log.len().saturating_sub(REMEMBERED_LOG_BYTES);
        self.recent_log.drain(..self.recent_log.floor_char_boundary(excess));
        self.held.push_str(piece);
        let ready = match self.held.rfind('\n') {
            _ if self.held.len() > LONGEST_HELD_LINE => self.held.len(),
            Some(newline) => newline + 1,
            None => return,
        };
        let rest = self.held.split_off(ready);
        self.write(&self.held);
        self.held = rest;
    }

    /// Shows the last piece of a failed job's log, so that the user sees `message` only once. If the
    /// log repeats it, the repeat is left out or, where it has been shown already, `message` gives way.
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

    /// Shows the actions that changed. Those that did not may be among them.
    pub fn actions(&mut self, actions: &[ActionReport]) {
        if self.quiet || actions.is_empty() {
            return;
        }
        let reminded = *self.reminded.get_or_insert_with(Instant::now);
        let remind = self.screen.is_hidden() && reminded.elapsed() >= REMINDER;
        for stage in actions.iter().flat_map(|action| &action.stages) {
            match stage.state {
                RunState::Pending | RunState::Skipped => {}
                RunState::Running if remind => {
                    self.reminded = Some(Instant::now());
                    self.note(&summary(stage));
                }
                RunState::Running => self.advance(stage),
                _ => self.end(stage),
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
        if !self.held.is_empty() {
            self.log("\n");
        }
        for (name, value) in counters {
            self.note(&format!("counter {}: {value}", terminal::line(name)));
        }
    }

    fn advance(&mut self, stage: &StageReport) {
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

    fn end(&mut self, stage: &StageReport) {
        self.bars.remove(&stage.id);
        if self.ended_stages.insert(stage.id) {
            self.note(&summary(stage));
        }
    }

    fn write(&self, text: &str) {
        // Progress that nobody can read is no reason to stop a job.
        let _ = self.screen.suspend(|| io::stderr().write_all(terminal::text(text).as_bytes()));
    }
}

/// For a file on its way up or down. It shows only on a terminal.
pub fn transfer_bar(path: &str, size: Option<u64>) -> ProgressBar {
    let template = match size {
        Some(_) => "{bar:24.cyan/black.bright} {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}",
        None => "{bytes} {bytes_per_sec} {wide_msg}",
    };
    bar(template, size.unwrap_or(0)).with_message(terminal::line(path).into_owned())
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
    terminal::line(&names.join(" > ")).into_owned()
}
