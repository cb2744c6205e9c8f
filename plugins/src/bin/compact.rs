//! `compact IN OUT`: copies a Parquet table of any schema into fewer files, with types and values
//! unchanged. Its `key=value` folders are kept.

use wisk_sdk::io::Saved;
use wisk_sdk::prelude::*;

/// How much of the input goes to each partition. Each folder in a partition gets one file.
const PARTITION_BYTES: u64 = 128 << 20;

fn main() -> Result<()> {
    let [_, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: compact IN OUT".into());
    };
    let sc = Context::new();
    sc.emit(&compact(&sc, input, output)?)
}

fn compact(sc: &Context, input: &str, output: &str) -> Result<Saved> {
    let table = sc.read(input).parquet_table()?;
    let partitions = table.bytes.div_ceil(PARTITION_BYTES).try_into()?;
    table.rows.coalesce(partitions).save(output).parquet_as(&table.schema)
}

#[cfg(all(test, not(target_family = "wasm")))]
mod tests {
    use super::*;

    /// This crate does not turn on the SDK's feature `parquet`, so the built `wisk` does that work.
    #[test]
    fn a_copy_has_the_same_rows_in_fewer_files() -> Result<()> {
        let root = std::env::temp_dir().join(format!("wisk-compact-{}", std::process::id()));
        std::fs::create_dir(&root)?;
        wisk_sdk::testing::set_data_root(&root)?;
        let sc = Context::new();
        let rows = sc.range(0, 50_000, 1, 3).map(|n| (n, format!("row {n}")));
        rows.save("in").parquet()?;

        assert_eq!(compact(&sc, "in", "out")?.records, 50_000);
        assert_eq!(sc.parquet::<(i64, String)>("out").collect()?, rows.collect()?);
        assert_eq!(sc.list("out")?.len(), 2, "one part and `_SUCCESS`");
        assert_eq!(compact(&sc, "in", "out").unwrap_err().code(), "output_exists");
        Ok(std::fs::remove_dir_all(root)?)
    }
}
