//! What must hold whatever a guest sends. Each property builds its case from any bytes, and panics
//! if it does not hold, so the same code serves the seeded test and the fuzzer.

mod attached;
mod files;
mod jobs;
mod readers;
mod requests;
mod script;
mod tables;

pub use attached::attached;
pub use files::{paths, splits};
pub use jobs::{abi, be_the_compiler_if_asked, plans};
pub use readers::readers;
