//! Logs the failures of a step that a loop repeats. An outage costs two lines: one when it starts,
//! and one when it ends.

use std::fmt::Display;

pub(crate) struct RepeatedErrorLog {
    activity: &'static str,
    last_error: Option<String>,
}

impl RepeatedErrorLog {
    pub fn new(activity: &'static str) -> Self {
        Self { activity, last_error: None }
    }

    /// Logs a failure unless it is the same as last time, and the first success after one.
    pub fn record<T>(&mut self, outcome: Result<T, impl Display>) -> Option<T> {
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if error != self.last_error {
            match &error {
                Some(error) => {
                    tracing::warn!("{} failed, and will be retried: {error}", self.activity)
                }
                None => tracing::info!("{} works again", self.activity),
            }
            self.last_error = error;
        }
        outcome.ok()
    }
}
