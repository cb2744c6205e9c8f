//! The result of comparing the columns of two files.

/// How one old file differs from the new ones.
#[derive(Default)]
pub(super) struct SchemaDifference {
    pub conflict: Option<String>,
    /// The old file's columns that the new files lack.
    pub missing_columns: Vec<String>,
}

impl SchemaDifference {
    pub fn conflict(reason: impl Into<String>) -> Self {
        Self { conflict: Some(reason.into()), missing_columns: Vec::new() }
    }
}
