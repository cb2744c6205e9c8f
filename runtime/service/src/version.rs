//! The release that this program is.

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
