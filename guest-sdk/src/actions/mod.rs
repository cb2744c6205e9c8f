//! Actions: each runs tasks and returns something to the driver.

mod collect;
mod numeric;
mod ranking;
mod reduce;

pub use numeric::{Histogram, Number, Stats};

use crate::Error;
use crate::error::kind;
use crate::task::Label;

/// For an action that has no answer without a record.
fn empty(label: Label) -> Error {
    Error::new(kind::EMPTY_RDD, format!("{label}: the RDD is empty"))
}
