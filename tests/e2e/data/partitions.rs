//! Tables with `key=value` folders, shared with Spark, DuckDB, pyarrow and Polars.

use super::*;

const CITIES: [Option<&str>; 10] = [
    Some("Oslo"),
    Some("São Paulo"),
    Some("New York"),
    Some("a+b, c"),
    Some("12:30"),
    Some("100% a%20b"),
    Some("東京 😀"),
    Some("a/b=c#d?"),
    Some("it's [x] {y} & <z>|"),
    None,
];
const TOOLS: [&str; 4] = ["duckdb", "polars", "pyarrow", "spark"];

fn rows(first_id: usize, cities: &[Option<&str>]) -> Vec<Value> {
    (first_id..).zip(cities).map(|(id, city)| json!({"id": id, "city": city})).collect()
}

fn by_id(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(|row| row["id"].as_u64());
    rows
}

#[test]
fn every_tool_reads_the_same_values_after_wisk_replaces_any_tools_partitions() {
    let data = scratch();
    let peers = |verb| {
        let mut command = Command::new(tool("python"));
        command.arg(root().join("tests/data/partitions.py")).arg(verb).arg(data.path());
        // Java names files in the locale's encoding.
        command.envs([("LC_ALL", "C.UTF-8"), ("SPARK_LOCAL_IP", "127.0.0.1")]).finish().rows()
    };
    let write = |name, rows: &[Value]| {
        let lines: String = rows.iter().map(|row| format!("{row}\n")).collect();
        std::fs::write(data.path().join(name), lines).unwrap();
    };
    let run = |job, args: &[&str]| Run::new(job).data(&data).args(args).finish().rows();
    let old = rows(0, &CITIES);
    let new = rows(100, &[&CITIES[1..], &[Some("NULL"), Some("")]].concat());
    write("old.jsonl", &old);
    write("new.jsonl", &new);
    peers("write");
    run("files", &["save-cities", "old.jsonl", "tables/wisk"]);

    let mut expected = [&old[..1], &new].concat();
    for table in TOOLS.iter().chain(&["wisk"]).map(|tool| format!("tables/{tool}")) {
        assert_eq!(by_id(run("inspect", &["parquet", &table])), old, "{table}");
        run("files", &["save-cities", "new.jsonl", &table]);
        assert_eq!(by_id(run("inspect", &["parquet", &table])), expected, "{table}");
    }

    // No name gives Spark an empty text.
    expected.last_mut().unwrap()["city"] = Value::Null;
    let seen = peers("read");
    assert_eq!(seen.len(), (TOOLS.len() + 1) * TOOLS.len());
    for mut reading in seen {
        let rows = serde_json::from_value(reading["rows"].take()).unwrap();
        assert_eq!(by_id(rows), expected, "{reading}");
    }
}
