//! `compact IN OUT`: copies a Parquet table of any schema into fewer files, with types and values
//! unchanged. Its `key=value` folders are kept.

use wisk_sdk::prelude::*;

/// How much of the input goes to each partition. Each folder in a partition gets one file.
const PARTITION_BYTES: u64 = 128 << 20;

fn main() -> Result<()> {
    let [_, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: compact IN OUT".into());
    };
    let sc = Context::new();
    let table = sc.read(input).parquet_table()?;
    let partitions = table.bytes.div_ceil(PARTITION_BYTES).try_into()?;
    let saved = table.rows.coalesce(partitions).save(output).parquet_as(&table.schema)?;
    sc.emit(&saved)
}
