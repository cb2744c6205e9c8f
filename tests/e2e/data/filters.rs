//! A reader's filter, on other tools' statistics and on a bucket.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

#[test]
fn other_tools_statistics_skip_much_and_lose_nothing() {
    let data = scratch();
    let script = root().join("tests/data/statistics_tables.py");
    Command::new(tool("python")).arg(script).arg(data.path()).finish().success();
    for tool in ["pyarrow", "duckdb", "polars"] {
        let file = format!("{tool}.parquet");
        let cases = Run::new("filters").data(&data).args(["compare", &file]).finish().rows();
        let rows: Vec<_> = cases.iter().map(|case| case["rows"].as_u64().unwrap()).collect();
        assert_eq!(rows, [2, 4, 4, 19_999, 1, 1, 1, 1, 9], "{tool}");
        for case in cases {
            assert_eq!(case["is_same"], true, "{tool}: {case}");
            // Tools leave out the bounds of floats with NaN, and store decimals as they like.
            if case["column"] != "ratio" && case["column"] != "price" {
                assert!(case["groups"].as_u64() >= Some(3), "{tool}: {case}");
                assert!(tool != "pyarrow" || case["pages"].as_u64() >= Some(6), "{case}");
            }
        }
    }
}

#[test]
fn one_day_takes_as_many_requests_among_many_days_as_among_few() {
    let site = Site::on_s3();
    let (minio, requests) = (site.minio.as_ref().unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&requests);
    let proxy = S3Proxy::start(minio, move |_| {
        counter.fetch_add(1, Relaxed);
        Intervention::None
    });
    let run = |args: &[&str]| {
        let mut command = wisk(["run"]);
        minio.point_at(command.arg(module("filters")).arg("--").args(args));
        let rows = command.env("AWS_ENDPOINT", &proxy.url).finish().rows();
        (rows, requests.swap(0, Relaxed))
    };
    run(&["save-days", "few", "3"]);
    run(&["save-days", "many", "60"]);
    let (rows, alone) = run(&["read", "many/day=2"]);
    let (few, many) = (run(&["read-day", "few", "2"]), run(&["read-day", "many", "2"]));
    assert_eq!(rows, [json!([[20]])]);
    assert_eq!((&few, &many.0), (&many, &rows));
    assert!(many.1 <= 2 * alone, "{} requests, against {alone}", many.1);
}

#[test]
fn pages_that_are_skipped_take_no_memory() {
    let data = scratch();
    Run::new("filters").data(&data).args(["save-large", "t"]).finish().success();
    let run = Run::new("filters").data(&data).flags(["--memory", "32"]).args(["read-last", "t"]);
    assert_eq!(run.finish().rows(), [json!([399_999])]);
}
