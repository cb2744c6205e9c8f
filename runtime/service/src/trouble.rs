//! Logging for a step that a loop repeats, so that an outage costs two lines and not one a turn.

use std::fmt::Display;

pub(crate) struct Trouble {
    doing: &'static str,
    last_error: Option<String>,
}

impl Trouble {
    pub fn new(doing: &'static str) -> Self {
        Self { doing, last_error: None }
    }

    /// Logs a failure unless it is the same as last time, and the first success after one.
    pub fn check<T>(&mut self, outcome: Result<T, impl Display>) -> Option<T> {
        let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        if error != self.last_error {
            match &error {
                Some(error) => {
                    tracing::warn!("{} failed, and will be retried: {error}", self.doing)
                }
                None => tracing::info!("{} works again", self.doing),
            }
            self.last_error = error;
        }
        outcome.ok()
    }
}
