//! Checking, rewriting and compiling modules, and caching the result.

mod cache;
mod check;
mod compiler;
mod rewrite;
mod sample_points;
mod short_copy;

use std::fmt;

use wisk_abi::{Fault, FaultCode};

pub(crate) use cache::ModuleCache;
pub use compiler::{COMPILER_ARGUMENT, check_module, compiler_main};

use crate::fault::sanitize_for_storage;

fn invalid(why: impl fmt::Display) -> Fault {
    Fault::new(
        FaultCode::InvalidModule,
        sanitize_for_storage(&format!("the module cannot run: {why:#}"), 2000),
    )
}
