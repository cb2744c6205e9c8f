//! The task that is running: what it is doing, for error messages, and what it reports at its end.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::Write as _;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use wisk_abi::{Failure, Fault, Request, TaskMetrics};

use crate::{Error, Result, accumulator, error, host};

/// An operator and the line of the job that called it.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub operator: &'static str,
    pub site: &'static Location<'static>,
}

impl Label {
    #[track_caller]
    pub fn here(operator: &'static str) -> Self {
        Self { operator, site: Location::caller() }
    }

    pub fn site(&self) -> String {
        format!("{}:{}", self.site.file(), self.site.line())
    }

    /// Blames this operator for any failure until `work` returns.
    #[inline]
    pub fn during<R>(self, work: impl FnOnce() -> R) -> R {
        let outer = enter(Some(self));
        let result = work();
        leave(outer);
        result
    }
}

/// Blames the operator, if one is given, until [`leave`] is called with what this returns.
#[inline]
pub(crate) fn enter(label: Option<Label>) -> Option<Label> {
    OPERATOR.replace(label.or(OPERATOR.get()))
}

#[inline]
pub(crate) fn leave(outer: Option<Label>) {
    OPERATOR.set(outer);
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {}", self.operator, self.site())
    }
}

/// Where the batch that is passing through the task came from.
pub(crate) struct Input {
    pub path: Arc<str>,
    pub place: Place,
}

/// A part of a file. Ranges leave out their end.
pub(crate) enum Place {
    Whole,
    /// From 0.
    Bytes(Range<u64>),
    /// From 1.
    Rows(Range<u64>),
}

impl fmt::Display for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        let (unit, range) = match &self.place {
            Place::Whole => return formatter.write_str(path),
            Place::Bytes(range) => ("byte", range),
            Place::Rows(range) => ("row", range),
        };
        match (range.start, range.end.saturating_sub(1)) {
            (first, last) if first < last => write!(formatter, "{path}, {unit}s {first} to {last}"),
            (only, _) => write!(formatter, "{path}, {unit} {only}"),
        }
    }
}

thread_local! {
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
    static OPERATOR: Cell<Option<Label>> = const { Cell::new(None) };
    static INPUT: RefCell<Option<Input>> = const { RefCell::new(None) };
    static RECORDS_IN: Cell<u64> = const { Cell::new(0) };
    static RECORDS_OUT: Cell<u64> = const { Cell::new(0) };
}

/// False in the driver.
pub(crate) fn is_running() -> bool {
    IN_TASK.get()
}

/// Says where the batch that a source is about to return came from.
pub(crate) fn note_input(input: Input) {
    INPUT.set(Some(input));
}

/// For a source whose next batch comes from no file.
pub(crate) fn note_stored_input(records: usize) {
    INPUT.set(None);
    count_in(records);
}

pub(crate) fn count_in(records: usize) {
    RECORDS_IN.set(RECORDS_IN.get() + records as u64);
}

pub(crate) fn count_out(records: usize) {
    RECORDS_OUT.set(RECORDS_OUT.get() + records as u64);
}

/// Runs the whole of a task.
pub(crate) fn run(label: Label, work: &dyn Fn() -> Result<()>) {
    IN_TASK.set(true);
    error::renew_backtraces();
    OPERATOR.set(Some(label));
    or_fail(accumulator::counting_once(None, work));
    let metrics = TaskMetrics { records_in: RECORDS_IN.get(), records_out: RECORDS_OUT.get() };
    if metrics != TaskMetrics::default() {
        or_fail(host::call::<()>(&Request::Measure(metrics), &[]));
    }
    flush_prints();
}

/// A sandbox is thrown away after its task, but a native thread goes on as the driver.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn forget() {
    IN_TASK.set(false);
    OPERATOR.set(None);
    INPUT.set(None);
    RECORDS_IN.set(0);
    RECORDS_OUT.set(0);
}

/// Without this, half a line in the driver's buffer would repeat in every task, and a task's
/// would be lost.
pub(crate) fn flush_prints() {
    // A log that cannot be written is no reason to fail.
    std::io::stdout().flush().ok();
}

/// Ends the task on an error, while the operator and input to blame are still known.
#[inline]
pub(crate) fn or_fail<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| fail(error, ""))
}

/// Ends the task. `details` are lines to show after those that say what it was doing.
#[cold]
#[inline(never)]
pub(crate) fn fail(error: Error, details: &str) -> ! {
    host::fail(Failure { fault: error.report(&(activity() + details)), backtrace: false })
}

/// Adds what the task was doing.
pub(crate) fn locate(mut fault: Fault) -> Fault {
    fault.message += &activity();
    fault
}

fn activity() -> String {
    let operator = OPERATOR.get().map(|label| format!("\n  in {label}"));
    let input = current_input().map(|input| format!("\n  reading {input}"));
    operator.into_iter().chain(input).collect()
}

/// The file that the current batch came from, and its place there.
pub(crate) fn current_input() -> Option<String> {
    INPUT.with_borrow(|input| input.as_ref().map(Input::to_string))
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref().copied()).unwrap_or("a panic with no message").to_owned()
}
