//! Parquet, decoded and encoded here so that no guest has to carry the library.

mod batch;
mod columns;
mod footer;
mod int96;
mod pages;
mod projection;
mod ranges;
mod read;
mod render;
mod schema;
mod statistics;
mod stored;
mod thrift;
mod types;
mod values;
mod write;

pub(crate) use read::{arrow_schema, read_column_batches, read_rows};
pub(crate) use schema::check_columns;
pub(crate) use statistics::read_statistics;
pub(crate) use write::open_encoder;
