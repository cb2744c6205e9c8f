//! Parquet to and from pyarrow and DuckDB.

use std::path::Path;

use super::*;

fn peers(verb: &str, folder: &Path) -> Vec<Value> {
    Command::new(tool("python"))
        .arg(root().join("tests/data/peers.py"))
        .arg(verb)
        .arg(folder)
        .finish()
        .rows()
}

#[test]
fn parquet_from_pyarrow_and_duckdb_is_read_right() {
    let data = scratch();
    peers("write", data.path());
    let run = |job, args: &[&str]| Run::new(job).data(&data).args(args).finish().rows();

    let values = json!({
        "tiny": -5, "huge": u64::MAX, "ratio": 0.1, "text": "é", "bytes": "AP8=", "flag": true,
        "day": "2026-03-04", "local": "2026-03-04T05:06:07.000008", "instant": "1969-12-31T23:59:59.500Z",
        "clock": "05:06:07", "price": "-12.34", "wide": "12345678901234567890.123456789",
        "id": "00112233-4455-6677-8899-aabbccddeeff", "lists": [[1, null], [], null],
        "nested": {"name": "a", "tags": ["x"]}, "pairs": {"1": "one"},
    });
    let nulls: Value =
        values.as_object().unwrap().keys().map(|name| (name.clone(), Value::Null)).collect();
    assert_eq!(run("inspect", &["parquet", "*-kinds*"]), vec![[values, nulls]; 7].concat());
    let typed = json!({
        "Price": -12.34, "instant": "1969-12-31T23:59:59.500Z", "local": 1_772_600_767_000_008_i64,
        "day": "2026-03-04", "bytes": [0, 255], "pairs": {"1": "one"}, "absent": null,
    });
    assert_eq!(run("inspect", &["parquet", "int96"]), [json!({"until": "9999-12-31T01:02:03Z"})]);

    let keys = [json!("a/b c"), json!("é=%"), Value::Null];
    let numbers: Vec<Value> = (0..10_000).map(|n| json!({"n": n, "key": keys[n % 3]})).collect();
    for peer in ["pyarrow", "duckdb"] {
        assert_eq!(
            run("files", &["kinds", &format!("{peer}-kinds*")]),
            std::slice::from_ref(&typed)
        );
        let (output, report) = Run::new("inspect")
            .data(&data)
            .args(["parquet", &format!("{peer}-groups"), "5"])
            .finish_with_report();
        assert!(output.rows() == numbers, "{peer}");
        assert_eq!(report["actions"][0]["stages"][0]["tasks"], 5);
        let mut rows = run("inspect", &["parquet", &format!("{peer}-keys")]);
        rows.sort_by_key(|row| row["n"].as_u64());
        assert!(rows == numbers, "{peer}: {:?}", &rows[..3]);
    }
}

#[test]
fn pyarrow_and_duckdb_read_our_partitioned_parquet() {
    let data = scratch();
    Run::new("files").data(&data).args(["save-visits", "visits"]).finish().success();
    let visit = |id, note: Option<&str>, coordinates: &[f64], site| {
        json!({
            "id": id, "note": note, "day": "2026-03-04", "at": "2026-03-04 05:06:07.000008+00:00",
            "point": {"coordinates": coordinates}, "counts": [["k", id]], "site": site,
        })
    };
    let seen = peers("read", &data.path().join("visits"));
    assert_eq!(seen.len(), 4);
    for peer in seen.chunks(2) {
        let types = ["id", "day", "at"].map(|name| peer[0][name].as_str().unwrap());
        assert_eq!(types, ["int64", "date32[day]", "timestamp[us, tz=UTC]"]);
        let mut rows = peer[1].as_array().unwrap().clone();
        rows.sort_by_key(|row| row["id"].as_u64());
        assert_eq!(rows, [visit(0, Some("é"), &[], "a/b c"), visit(1, None, &[0.5], "é=%")]);
    }
}
