//! The commit protocol's checks, which tests run on each kind of data root.

mod interrupted;
mod recovery;

pub use interrupted::*;
pub use recovery::*;
