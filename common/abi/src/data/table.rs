//! Requests about tables in the databases that the operator has named.
//!
//! Rows cross as the tuples of Postgres' binary `COPY`, without its header and trailer: the number
//! of values in two bytes, then each value after its length in four, which is -1 for a null. All
//! numbers are big-endian. A frame holds whole rows.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableRequest {
    /// Driver only. Replies with a stream whose one frame is the JSON of a [`ReadPlan`]. The plan's
    /// snapshot lasts until that stream is closed, so each attempt must make this request itself.
    OpenRead(TableRead),
    /// Replies with a stream of rows. Fails with the code `io` if the snapshot is gone.
    ReadPartition(PartitionRead),

    /// Driver only. Replies with a [`SaveStart`].
    BeginSave(TableSave),
    /// Replies with a stream for one partition's rows. Each frame ends in how many it has, as a
    /// little-endian `u32`. Finishing it replies with [`StagedRows`].
    WritePart,
    /// Driver only. The body is the JSON of each partition's [`StagedRows`]. Replies with
    /// [`Saved`](super::Saved) once the transaction has committed.
    CommitSave { save: TableSave, columns: Vec<SqlColumn> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableRead {
    pub connection: String,
    pub source: RowSource,
    /// The column whose values divide the rows into partitions.
    pub split_by: Option<String>,
    /// How many partitions to make, if the rows can be divided.
    pub partitions: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowSource {
    /// `table` or `schema.table`.
    Table(String),
    /// `parameters` holds the text of `$1`, `$2`…
    Query { sql: String, parameters: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadPlan {
    pub columns: Vec<SqlColumn>,
    /// Identifies the snapshot. It is opaque to the guest.
    pub snapshot: String,
    /// Where each partition but the first starts: at a value of `split_by`, or else at a page.
    pub boundaries: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionRead {
    pub read: TableRead,
    pub snapshot: String,
    /// The columns to send, each with its index in [`ReadPlan::columns`].
    pub columns: Vec<(usize, SqlColumn)>,
    /// The boundaries around the partition. The first partition also has the rows with a null key.
    pub start: Option<i64>,
    pub end: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSave {
    pub connection: String,
    pub table: String,
    pub mode: TableMode,
    /// Counts the job's saves to this table from 0, so that a new attempt recognises its own.
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableMode {
    Append,
    Replace,
    Upsert { keys: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SaveStart {
    /// An earlier attempt of the job has made this save.
    Committed(super::Saved),
    /// The table's columns, for the tasks to write.
    Columns(Vec<SqlColumn>),
}

/// One partition's rows, which nobody sees before the commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StagedRows {
    pub name: String,
    pub records: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlColumn {
    pub name: String,
    /// The type of the value or, in an array, of each element.
    pub sql_type: SqlType,
    /// For an array, the OID of the element type, which the array's header must carry.
    pub element_oid: Option<u32>,
    /// The database computes it, so it takes no value.
    pub is_generated: bool,
}

/// The binary form that a value has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SqlType {
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    /// `scale` is how many digits after the point the column keeps, if it has a limit.
    Numeric {
        scale: Option<i16>,
    },
    /// Also stands for any type that is not listed here, whose values cross in their text form.
    Text,
    Bytes,
    Date,
    /// `precision` is how many fractional digits of a second the column keeps.
    Time {
        precision: u8,
    },
    Timestamp {
        precision: u8,
        is_utc: bool,
    },
    Uuid,
    Json,
    Jsonb,
}
