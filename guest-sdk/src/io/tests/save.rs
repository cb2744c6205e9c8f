use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Level {
    #[default]
    Low,
    High,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Event {
    #[serde(alias = "identifier")]
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    level: Level,
    day: Date,
    at: Timestamp,
    ratio: f32,
    pairs: Vec<(Date, Option<i16>)>,
    counts: BTreeMap<String, bool>,
}

fn events() -> Vec<Event> {
    let (day, at) = ("0033-04-03".parse().unwrap(), "2026-03-04T05:06:07.000008Z".parse().unwrap());
    let (note, pairs, counts) = (
        Some("a,\"b\"\r\nc".into()),
        vec![(day, None), (day, Some(-7))],
        [("é".into(), true)].into(),
    );
    vec![
        Event::default(),
        Event { id: u64::MAX, note, level: Level::High, day, at, ratio: 0.1, pairs, counts },
    ]
}

fn paths(sc: &Context, folder: &str) -> Vec<String> {
    sc.read(folder).binary_files().keys().collect().unwrap()
}

#[test]
fn every_format_and_compression_gives_back_what_was_saved() {
    let (_root, sc) = root(&[]);
    let rdd = sc.parallelize(events(), 3);
    for compression in [Compression::None, Compression::Gzip, Compression::Zstd] {
        let save = |path| rdd.save(path).overwrite().compression(compression);
        let saved = [save("csv").csv(), save("jsonl").json_lines(), save("parquet").parquet()];
        assert_eq!(saved.map(|saved| saved.unwrap().records), [2; 3]);
        for read in [sc.csv::<Event>("csv"), sc.json_lines("jsonl"), sc.parquet("parquet")] {
            assert_eq!(read.collect().unwrap(), events());
        }
    }
    assert_eq!(
        paths(&sc, "*/*0.*"),
        ["csv/part-00000.csv.zst", "jsonl/part-00000.jsonl.zst", "parquet/part-00000.parquet"]
    );
    assert_eq!(
        sc.read_to_string("csv/part-00000.csv.zst").unwrap(),
        "id,note,level,day,at,ratio,pairs,counts\n"
    );
    assert_fails(
        rdd.save("x").compression(Compression::Snappy).csv(),
        "invalid_option",
        "only Parquet",
    );
}

#[test]
fn dynamic_rows_get_the_columns_of_all_of_them() {
    let (_root, sc) = root(&[]);
    let rdd =
        sc.parallelize([json!({"a": 1, "b": null}), json!({"c": {"d": [true]}, "a": 0.5})], 2);
    rdd.save("parquet").parquet().unwrap();
    let expected =
        [json!({"a": 1.0, "b": null, "c": null}), json!({"a": 0.5, "b": null, "c": {"d": [true]}})];
    assert_eq!(sc.parquet::<Value>("parquet").collect().unwrap(), expected);
    rdd.coalesce(1).save("csv").csv().unwrap();
    assert_eq!(sc.read_to_string("csv").unwrap(), "a,b,c\n1,,\n0.5,,\"{\"\"d\"\":[true]}\"\n");

    let mixed = sc.parallelize([json!({"a": 1}), json!({"a": "x"})], 1).save("mixed").parquet();
    assert_fails(mixed, "bad_record", "a text does not fit the type of the column `a`");
    assert!(!sc.exists("mixed").unwrap());
}

#[test]
fn parquet_keeps_odd_floats_and_says_what_does_not_fit_a_field() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Wants<T> {
        #[serde(rename = "VALUE")]
        value: T,
    }
    let (_root, sc) = root(&[]);
    sc.parallelize([Some(f64::NAN), Some(f64::INFINITY), None], 1).save("in").parquet().unwrap();
    let read = sc.parquet::<Wants<Option<f64>>>("in").collect().unwrap();
    assert!(
        matches!(read[..], [Wants { value: Some(nan) }, Wants { value: Some(f64::INFINITY) }, Wants { value: None }] if nan.is_nan())
    );
    assert_eq!(sc.parquet::<Value>("in").first().unwrap(), json!({"value": "NaN"}));
    assert_fails(
        sc.parquet::<Wants<f64>>("in").collect(),
        "bad_record",
        "row 3, column `value`: it is null",
    );
    assert_eq!(sc.read("in").skip_bad(1).parquet::<Wants<f64>>().count().unwrap(), 2);
    assert_fails(sc.parquet::<Event>("in").collect(), "bad_file", "there is no column `id`");
}

#[test]
fn the_modes_refuse_replace_or_add() {
    let (_root, sc) = root(&[]);
    let save = |lines: &[&'static str]| {
        sc.parallelize(lines.to_vec(), 1).save("out").partition_by("k", |line| line[..1].to_owned())
    };
    let lines = || sc.text_file("out").collect().unwrap();
    save(&["a1", "b1"]).text().unwrap();
    assert_fails(save(&["a2"]).text(), "output_exists", "`out` exists already");
    save(&["a2"]).append().text().unwrap();
    assert_eq!(lines(), ["a1", "a2", "b1"]);
    save(&["a3", "c3"]).overwrite_partitions().text().unwrap();
    assert_eq!(lines(), ["a3", "b1", "c3"]);
    let failing =
        sc.text_file("out").try_map(|line| if line == "c3" { Err("no".into()) } else { Ok(line) });
    assert_fails(failing.save("out").overwrite().text(), "job_error", "no");
    assert_eq!(lines(), ["a3", "b1", "c3"]);
    // Its input is not touched until every task has read it.
    sc.text_file("out").map(|line| line.to_uppercase()).save("out").overwrite().text().unwrap();
    assert_eq!(
        (lines(), paths(&sc, "out")),
        (["A3", "B1", "C3"].map(Text::from).into(), vec!["out/part-00000".into()])
    );
}

#[test]
fn named_partitions_are_replaced_with_or_without_records_and_no_others() {
    let (_root, sc) = root(&[]);
    let save = |lines: &[&'static str]| {
        let by_letter = sc.parallelize(lines.to_vec(), 2).save("out");
        by_letter
            .partition_by("a", |line| line[..1].to_owned())
            .partition_by("b", |line| line.len())
    };
    let lines = || sc.text_file("out").collect().unwrap();
    save(&["x", "xx", "y", "yy", "z"]).text().unwrap();
    save(&["x1"]).replace_partitions(["x", "z", "absent"]).text().unwrap();
    assert_eq!(lines(), ["x1", "y", "yy"]);
    save(&[]).replace_partitions([("y", 2)]).text().unwrap();
    assert_eq!(lines(), ["x1", "y"]);
    let outside = save(&["x2", "y"]).replace_partitions(["x"]).text();
    assert_fails(outside, "bad_record", "`a=y/b=1`, which `replace_partitions` does not name");
    let too_many = save(&[]).replace_partitions([("x", 2, 3)]).text();
    assert!(too_many.unwrap_err().to_string().contains("3 values for one partition"));
    assert_eq!(lines(), ["x1", "y"]);
}

#[test]
fn columns_that_conflict_with_a_table_are_refused_unless_allowed() {
    let (_root, sc) = root(&[]);
    let save = |path: &str, row: Value| sc.parallelize([row], 1).save(path).append();
    let refused = |result, reason| assert_fails(result, "schema_conflict", reason);
    save("p", json!({"n": 1, "in": {"x": "a"}})).parquet().unwrap();
    refused(
        save("p", json!({"n": 0.5, "in": {"x": "a"}})).parquet(),
        "`n` is Int64, and this save's is Float64",
    );
    refused(save("p", json!({"n": 1, "in": {"x": true}})).parquet(), "`in.x` is text");
    refused(
        save("p", json!({"m": 1, "in": {"x": "a"}})).parquet(),
        "the column `n`, which this save lacks",
    );
    refused(
        save("p", json!({"n": 1, "in": {"x": "a"}})).partition_by("k", |_| 1).parquet(),
        "keys are []",
    );
    refused(save("p", json!({"n": 1})).csv(), "`p` cannot be added to");
    save("p", json!({"added": true, "in": {"x": "a"}, "n": 2})).parquet().unwrap();
    save("p", json!({"n": 3, "in": {"x": "a"}})).parquet().unwrap();
    sc.parallelize(Vec::<Value>::new(), 1).save("p").append().parquet().unwrap();
    save("p", json!({"n": 0.5})).allow_schema_change().parquet().unwrap();
    assert_eq!(paths(&sc, "p").len(), 4);

    save("c", json!({"a": 1, "b": 2})).csv().unwrap();
    refused(
        save("c", json!({"b": 1, "a": 2})).csv(),
        "column 1 is \"a\", and this save's is \"b\"",
    );
    refused(save("c", json!({"a": 1})).csv(), "the column `b`");
    refused(save("c", json!({"a": 1, "b": 2})).delimiter(';').csv(), "column 1 is \"a,b\"");
    refused(save("c", json!({"a": 1})).no_header().csv(), "a row has 2 fields");
    refused(save("c", json!({"a": 1, "b": 2})).parquet(), "it is not Parquet");
    save("c", json!({"a": 1, "b": 2, "added": 3})).compression(Compression::Gzip).csv().unwrap();
    save("c", json!({"a": 1, "b": 2})).csv().unwrap();
}

#[test]
fn only_the_partitions_that_stay_can_conflict() {
    let (_root, sc) = root(&[]);
    let save = |keys: std::ops::Range<i32>, value: Value| {
        let rows = sc.parallelize(keys.map(|k| json!({"k": k, "n": value})).collect::<Vec<_>>(), 1);
        rows.save("t").partition_by("k", |row| row["k"].clone()).overwrite_partitions().parquet()
    };
    save(0..50, json!(1)).unwrap();
    assert_fails(save(0..49, json!(0.5)), "schema_conflict", "`t/k=49/part-00000.parquet`");
    save(0..50, json!(0.5)).unwrap();
}

#[test]
fn an_rdd_with_no_partitions_saves_one_file_with_its_columns() {
    let (_root, sc) = root(&[("nothing", b"")]);
    let none = sc.json_lines::<Event>("nothing");
    assert_eq!(none.num_partitions().unwrap(), 0);
    none.save("csv").csv().unwrap();
    assert_eq!(sc.read_to_string("csv").unwrap(), "id,note,level,day,at,ratio,pairs,counts\n");
    none.save("parquet").parquet().unwrap();
    assert_eq!(paths(&sc, "parquet"), ["parquet/part-00000.parquet"]);
    assert_eq!(sc.parquet::<Event>("parquet").collect().unwrap(), []);
    let other = sc.parallelize([json!({"id": "x"})], 1).save("parquet").append().parquet();
    assert_fails(other, "schema_conflict", "`id` is UInt64");
}

#[test]
fn more_folders_than_open_files_keep_every_record_in_order() {
    let (_root, sc) = root(&[]);
    let line = |n: i64| format!("{:02} {n:04} {}", n % 70, "x".repeat(150_000));
    sc.range(0, 280, 1, 1)
        .map(line)
        .save("out")
        .partition_by("k", |line| line[..2].to_owned())
        .compression(Compression::Zstd)
        .text()
        .unwrap();
    let read = sc
        .read("out")
        .max_expansion(u32::MAX)
        .map_lines(|line| line[..7].to_owned())
        .collect()
        .unwrap();
    assert!(read.len() == 280 && read.is_sorted() && paths(&sc, "out").len() > 70);
}

#[test]
fn a_spreadsheet_gets_no_formulas_and_an_empty_row_survives() {
    let (_root, sc) = root(&[]);
    let rows = vec![(Some("=1+1".to_owned()), Some(-1)), (None, None)];
    sc.parallelize(rows.clone(), 1).save("safe").for_spreadsheet().delimiter(';').csv().unwrap();
    assert_eq!(sc.read_bytes("safe").unwrap(), "\u{feff}_1;_2\n'=1+1;-1\n\"\";\"\"\n".as_bytes());
    sc.parallelize(rows.clone(), 1).save("exact").csv().unwrap();
    assert_eq!(sc.csv::<(Option<String>, Option<i32>)>("exact").collect().unwrap(), rows);
}

proptest! {
    #![proptest_config(seeded_config(100))]

    #[test]
    fn a_key_stays_one_folder_and_comes_back_whatever_it_holds(
        key in prop::option::of(prop_oneof!["[a./\\\\%2F=, \n\0é*_]{0,8}", Just("__HIVE_DEFAULT_PARTITION__".to_owned())]),
    ) {
        let (_root, sc) = root(&[]);
        let row = json!({"n": 1, "key": key});
        sc.parallelize([row.clone()], 1).save("out").partition_by("key", |row| row["key"].clone()).parquet().unwrap();
        prop_assert_eq!(paths(&sc, "out")[0].split('/').count(), 3);
        prop_assert_eq!(sc.parquet::<Value>("out").collect().unwrap(), [row]);
    }
}
