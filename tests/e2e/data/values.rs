//! Values that other tools wrote arrive unchanged, and those tools read them back.

use std::path::Path;

use super::*;

fn python(script: &str) -> Command {
    let mut command = Command::new(tool("python"));
    command.arg(root().join("tests/data").join(script));
    command.envs([("LC_ALL", "C.UTF-8"), ("SPARK_LOCAL_IP", "127.0.0.1"), ("TZ", "UTC")]);
    command
}

fn unusual(verb: &str, folder: &Path) -> Vec<Value> {
    python("unusual.py").arg(verb).arg(folder).finish().rows()
}

#[test]
fn every_type_survives_a_round_trip_with_spark_duckdb_pandas_and_polars() {
    let data = scratch();
    let mut script = python("round_trip.py");
    script.arg(data.path()).arg(wisk_binary()).arg("run").arg("--data").arg(data.path());
    let readings = script.arg(module("values")).args(["--", "copy"]).finish().rows();
    let (writers, formats, layouts, readers) = (4, 3, 2, 4);
    assert_eq!(readings.len(), writers * formats * layouts * readers);
    for reading in readings {
        assert_eq!(reading["written"].as_array().unwrap().len(), 4);
        let (table, reader) = (&reading["table"], &reading["reader"]);
        assert_eq!(reading["read"], reading["written"], "{table}, read by {reader}");
    }
}

#[test]
fn compact_keeps_every_type_and_value_in_fewer_files() {
    let data = scratch();
    unusual("write", data.path());
    for table in ["duckdb", "int96", "keyed", "pyarrow"] {
        let args = [format!("tables/{table}"), format!("copies/{table}")];
        Run::new("compact").data(&data).args(args).finish().success();
    }
    let tables = unusual("compare", data.path());
    assert_eq!(tables.len(), 4);
    for table in tables {
        let (name, original, copy) = (&table["table"], &table["original"], &table["copy"]);
        assert_eq!(copy["content"], original["content"], "{name}");
        assert_eq!(original["files"], 3 * copy["files"].as_u64().unwrap(), "{name}");
    }
}

#[test]
fn rare_files_are_read_and_damaged_ones_are_refused() {
    let data = scratch();
    unusual("write", data.path());
    let inspect = |args: &[&str]| Run::new("inspect").data(&data).args(args).finish();

    let numbers = [1001, 1002, 1003].map(|n| json!({"n": n}));
    assert_eq!(inspect(&["parquet", "brotli,zero-rows"]).rows(), [&numbers[..], &numbers].concat());
    assert_eq!(inspect(&["parquet", "enum"]).rows(), [json!({"suit": "hearts"})]);
    inspect(&["parquet", "flipped-bit"]).failure(1, &["`flipped-bit`", "checksum"]);

    inspect(&["parquet", "infinite-date"]).failure(1, &["row 2, column `day`", "out of range"]);
    let days = ["2026-03-04", "2026-03-06"].map(|day| json!({"day": day}));
    assert_eq!(inspect(&["parquet", "infinite-date", "skip_bad=1"]).rows(), days);

    assert_eq!(inspect(&["csv", "a.csv.*,bzip2"]).rows(), vec![json!({"a": "1", "b": "2"}); 4]);

    let sum = Run::new("values").data(&data).args(["numbers", "sum"]).finish();
    assert_eq!(sum.rows(), [10]);
    let warning =
        "`sum` has no column for the field `nn`, going by 1 of its 1 files; the nearest is `n`";
    assert!(sum.stderr.contains(warning), "{}", sum.stderr);
}
