//! Actions: each runs tasks and returns something to the driver.

mod collect;
mod numeric;
mod ranking;
mod reduce;

pub use numeric::{Histogram, Number, Stats};

use wisk_abi::FaultCode;

use crate::Error;
use crate::task::OperatorLabel;

/// The error of an action that needs at least one record.
fn empty_rdd_error(label: OperatorLabel) -> Error {
    Error::new(FaultCode::EmptyRdd, format!("{label}: the RDD is empty"))
}
