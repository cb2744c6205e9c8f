//! The task that is running: what it is doing, for error messages, and what it reports at its end.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::io::Write as _;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use wisk_abi::{Fault, TaskMetrics};

/// An operator and the line of the job that called it.
#[derive(Clone, Copy)]
pub(crate) struct OperatorLabel {
    pub operator: &'static str,
    pub site: &'static Location<'static>,
}

impl OperatorLabel {
    #[track_caller]
    pub fn here(operator: &'static str) -> Self {
        Self { operator, site: Location::caller() }
    }

    pub fn site(&self) -> String {
        format!("{}:{}", self.site.file(), self.site.line())
    }

    /// Blames this operator for any failure until `work` returns.
    #[inline]
    pub fn in_scope<R>(self, work: impl FnOnce() -> R) -> R {
        let outer = enter_operator(Some(self));
        let result = work();
        leave_operator(outer);
        result
    }
}

/// Blames the operator, if one is given, until [`leave_operator`] is called with what this returns.
#[inline]
pub(crate) fn enter_operator(label: Option<OperatorLabel>) -> Option<OperatorLabel> {
    OPERATOR.replace(label.or(OPERATOR.get()))
}

#[inline]
pub(crate) fn leave_operator(outer: Option<OperatorLabel>) {
    OPERATOR.set(outer);
}

impl fmt::Display for OperatorLabel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {}", self.operator, self.site())
    }
}

/// Where the batch that is passing through the task came from.
pub(crate) struct InputLocation {
    pub path: Arc<str>,
    pub range: FileRange,
}

/// A part of a file. Ranges leave out their end.
pub(crate) enum FileRange {
    Whole,
    /// Byte offsets, counted from 0.
    Bytes(Range<u64>),
    /// Row numbers, counted from 1.
    Rows(Range<u64>),
}

impl fmt::Display for InputLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        let (unit, range) = match &self.range {
            FileRange::Whole => return formatter.write_str(path),
            FileRange::Bytes(range) => ("byte", range),
            FileRange::Rows(range) => ("row", range),
        };
        match (range.start, range.end.saturating_sub(1)) {
            (first, last) if first < last => write!(formatter, "{path}, {unit}s {first} to {last}"),
            (only, _) => write!(formatter, "{path}, {unit} {only}"),
        }
    }
}

thread_local! {
    static IN_TASK: Cell<bool> = const { Cell::new(false) };
    static OPERATOR: Cell<Option<OperatorLabel>> = const { Cell::new(None) };
    static INPUT: RefCell<Option<InputLocation>> = const { RefCell::new(None) };
    static RECORDS_IN: Cell<u64> = const { Cell::new(0) };
    static RECORDS_OUT: Cell<u64> = const { Cell::new(0) };
}

/// False in the driver.
pub(crate) fn is_running() -> bool {
    IN_TASK.get()
}

/// Says where the batch that a source is about to return came from.
pub(crate) fn set_input(input: InputLocation) {
    INPUT.set(Some(input));
}

/// Counts a batch that comes from no file, and clears the current input.
pub(crate) fn add_non_file_input(records: usize) {
    INPUT.set(None);
    add_records_in(records);
}

pub(crate) fn add_records_in(records: usize) {
    RECORDS_IN.set(RECORDS_IN.get() + records as u64);
}

pub(crate) fn add_records_out(records: usize) {
    RECORDS_OUT.set(RECORDS_OUT.get() + records as u64);
}

/// Marks this thread as running a task of the operator `label`.
pub(crate) fn start(label: OperatorLabel) {
    IN_TASK.set(true);
    OPERATOR.set(Some(label));
}

pub(crate) fn metrics() -> TaskMetrics {
    TaskMetrics { records_in: RECORDS_IN.get(), records_out: RECORDS_OUT.get() }
}

/// A sandbox is thrown away after its task, but a native thread goes on as the driver.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn reset() {
    IN_TASK.set(false);
    OPERATOR.set(None);
    INPUT.set(None);
    RECORDS_IN.set(0);
    RECORDS_OUT.set(0);
}

/// Without this flush, a partial line in the driver's buffer would be printed again by every task,
/// and a task's own partial line would be lost.
pub(crate) fn flush_stdout() {
    // A log that cannot be written is no reason to fail.
    std::io::stdout().flush().ok();
}

/// Appends the current operator and input to the fault's message.
pub(crate) fn add_task_context(mut fault: Fault) -> Fault {
    fault.message += &describe_task_context();
    fault
}

pub(crate) fn describe_task_context() -> String {
    let operator = OPERATOR.get().map(|label| format!("\n  in {label}"));
    let input = current_input().map(|input| format!("\n  reading {input}"));
    operator.into_iter().chain(input).collect()
}

/// The file that the current batch came from, and its place there.
pub(crate) fn current_input() -> Option<String> {
    INPUT.with_borrow(|input| input.as_ref().map(InputLocation::to_string))
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref().copied()).unwrap_or("a panic with no message").to_owned()
}
