//! The errors that have an exit status of their own. Any other error gives 1.

/// The command line makes no sense, in a way that its parser cannot see. Exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

/// The service or its database cannot be reached. Exit status 3, also when given as context.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnreachableError(pub String);

/// The reader of stdout has closed it, as `head` does. This is not a failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct StdoutClosed;
