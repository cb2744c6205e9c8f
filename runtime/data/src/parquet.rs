//! Parquet, decoded and encoded here so that no guest has to carry the library.

mod columns;
mod pages;
mod read;
mod render;
mod thrift;
mod write;

pub(crate) use columns::check_columns;
pub(crate) use read::{rows, schema};
pub(crate) use write::encoder;
