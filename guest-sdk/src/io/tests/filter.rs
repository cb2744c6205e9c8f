//! A reader's filter gives the rows that a closure would, and `count` the number that reading would.

use proptest::prelude::*;

use super::*;
use crate::io::{Condition, Reader, column};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Sample {
    id: usize,
    whole: Option<i64>,
    huge: Option<u64>,
    ratio: Option<f64>,
    text: Option<String>,
    day: Option<Date>,
}

fn day(number: i8) -> Date {
    Date(chrono::NaiveDate::from_epoch_days(number.into()).unwrap())
}

fn huge(number: i8) -> u64 {
    i64::from(number).cast_unsigned()
}

fn ratio(number: i8) -> f64 {
    [f64::NAN, f64::NEG_INFINITY, -1.5, -0.0, 0.0, 0.1, 7.0][number.rem_euclid(7) as usize]
}

/// Parquet's statistics keep only the first 64 bytes of a long text.
fn text(number: i8) -> String {
    format!(
        "{}{number}",
        ["a", "é", "z"][number.rem_euclid(3) as usize].repeat(number.unsigned_abs() as usize * 25)
    )
}

fn samples(numbers: &[Option<i8>]) -> Vec<Sample> {
    let sample = |(id, number): (usize, &Option<i8>)| Sample {
        id,
        whole: number.map(i64::from),
        huge: number.map(huge),
        ratio: number.map(ratio),
        text: number.map(text),
        day: number.map(day),
    };
    numbers.iter().enumerate().map(sample).collect()
}

type Closure = Box<dyn Fn(&Sample) -> bool>;

fn condition_and_closure<V: crate::io::Comparable + Clone>(
    (name, field): (&str, fn(&Sample) -> Option<V>),
    operator: u8,
    [a, b]: [V; 2],
) -> (Condition, Closure) {
    let column = column(name);
    let (condition, test): (_, fn(&V, &V, &V) -> bool) = match operator {
        0 => (column.equals(&a), |value, a, _| value == a),
        1 => (column.not_equals(&a), |value, a, _| value != a),
        2 => (column.less_than(&a), |value, a, _| value < a),
        3 => (column.at_most(&a), |value, a, _| value <= a),
        4 => (column.greater_than(&a), |value, a, _| value > a),
        5 => (column.at_least(&a), |value, a, _| value >= a),
        6 => (column.within(a.clone()..b.clone()), |value, a, b| a <= value && value < b),
        7 => (column.is_in([&a, &b]), |value, a, b| value == a || value == b),
        8 => (column.is_not_null(), |_, _, _| true),
        _ => return (column.is_null(), Box::new(move |row| field(row).is_none())),
    };
    (condition, Box::new(move |row| field(row).is_some_and(|value| test(&value, &a, &b))))
}

fn condition((field, operator, operands): (u8, u8, [i8; 2])) -> (Condition, Closure) {
    match field {
        0 => condition_and_closure(("whole", |row| row.whole), operator, operands.map(i64::from)),
        1 => condition_and_closure(("Huge", |row| row.huge), operator, operands.map(huge)),
        2 => condition_and_closure(("ratio", |row| row.ratio), operator, operands.map(ratio)),
        3 => condition_and_closure(("text", |row| row.text.clone()), operator, operands.map(text)),
        _ => condition_and_closure(("day", |row| row.day), operator, operands.map(day)),
    }
}

fn ids(rows: Rdd<Sample>) -> Vec<usize> {
    let mut ids = rows.map(|row| row.id).collect().unwrap();
    ids.sort_unstable();
    ids
}

proptest! {
    #![proptest_config(seeded_config(12))]

    #[test]
    fn a_filter_keeps_what_a_closure_would(
        numbers in prop::collection::vec(prop::option::weighted(0.8, -4..4_i8), 16),
        filters in prop::collection::vec(
            prop::collection::vec((0..5_u8, 0..10_u8, [-4..4_i8, -4..4_i8]), 1..3),
            25,
        ),
    ) {
        let (_root, sc) = root(&[]);
        let all = samples(&numbers);
        let rows = sc.parallelize(all.clone(), 8);
        rows.save("parquet").parquet().unwrap();
        rows.save("csv").csv().unwrap();
        rows.save("json").json_lines().unwrap();
        let by_keys = rows.save("folders").partition_by("whole", |row| row.whole);
        by_keys.partition_by("day", |row| row.day).parquet().unwrap();
        for filter in filters {
            let (conditions, closures): (Vec<_>, Vec<_>) = filter.iter().copied().map(condition).unzip();
            let is_kept = |row: &&Sample| closures.iter().all(|keeps| keeps(row));
            let expected: Vec<usize> = all.iter().filter(is_kept).map(|row| row.id).collect();
            let read = |path| conditions.iter().cloned().fold(sc.read(path), Reader::filter);
            prop_assert_eq!(&ids(read("parquet").parquet()), &expected, "{:?}", filter);
            prop_assert_eq!(&ids(read("folders").parquet()), &expected, "{:?}", filter);
            prop_assert_eq!(&ids(read("csv").csv()), &expected, "{:?}", filter);
            // JSON's keys are spelt exactly.
            if filter.iter().all(|(field, ..)| *field != 1) {
                prop_assert_eq!(&ids(read("json").json_lines()), &expected, "{:?}", filter);
            }
        }
        prop_assert!(sc.counter("row_groups_skipped").value() > 0);
        prop_assert!(sc.counter("folders_skipped").value() > 0);
    }
}

#[test]
fn pages_are_skipped_and_rows_keep_their_numbers() {
    let (_root, sc) = root(&[]);
    sc.range(0, 100_000, 1, 1).map(|n| (n, n % 300)).save("out").parquet().unwrap();
    let some = || sc.read("out").filter(column("_1").is_in(&[5, 70_200, 99_899]));
    let rows = some().parquet::<(i64, i64)>().collect().unwrap();
    assert_eq!(rows, [(5, 5), (70_200, 0), (99_899, 299)]);
    assert_eq!(sc.counter("pages_skipped").value(), 2);
    assert_fails(some().parquet::<(i64, u8)>().collect(), "bad_record", "row 99900, column `_2`");
}

#[test]
fn bounds_are_not_used_where_reading_changes_the_order() {
    let (_root, sc) = root(&[]);
    let rows = [9, 10, 100].map(|n| (n, n.to_string()));
    sc.parallelize(rows, 1).save("out").parquet().unwrap();
    let count = |condition| sc.read("out").filter(condition).parquet::<Row>().count().unwrap();
    assert_eq!([count(column("_1").equals("10")), count(column("_2").equals(&100))], [1, 1]);
}

#[test]
fn a_folder_that_is_ruled_out_is_not_listed() {
    let files: &[(&str, &[u8])] =
        &[("t/k=1/a", b"one\n"), ("t/k=2/a", b"two\n"), ("t/k=10/a", b"ten\n")];
    let (root, sc) = root(files);
    // Listing this folder fails.
    std::os::unix::fs::symlink("/", root.path().join("t/k=2/out")).unwrap();
    assert!(sc.text_file("t").count().is_err());
    for path in ["t", "t/*", "t/*/*"] {
        let lines = sc.read(path).filter(column("k").not_equals(&2)).text();
        assert_eq!(lines.collect().unwrap(), ["one", "ten"]);
    }
    for path in ["t/*/*", "t/k=1"] {
        assert_eq!(sc.read(path).filter(column("k").less_than(&0)).text().count().unwrap(), 0);
    }
}

#[test]
fn null_and_an_empty_text_are_told_apart_in_their_one_folder() {
    let (_root, sc) = root(&[]);
    let keys = [None, Some(""), Some("NULL")];
    sc.range(0, 3, 1, 1).save("t").partition_by("k", move |&n| keys[n as usize]).text().unwrap();
    let lines = |condition| sc.read("t").filter(condition).text().collect().unwrap();
    let conditions = [column("k").is_null(), column("k").equals(""), column("k").equals("NULL")];
    assert_eq!(conditions.map(lines), [["0"], ["1"], ["2"]]);
}

#[test]
fn a_filter_that_cannot_apply_names_the_cause() {
    let files: &[(&str, &[u8])] = &[
        ("a.csv", b"city,n\nOslo,1\n"),
        ("a.jsonl", b"{\"n\":1}\n{\"n\":\n"),
        ("t/k=x/a", b"1\n"),
    ];
    let (_root, sc) = root(files);
    let read = |path, name| sc.read(path).filter(column(name).equals(&2));
    assert_fails(
        read("a.csv", "ctiy").csv::<Row>().count(),
        "invalid_argument",
        "nearest is `city`",
    );
    assert_fails(read("a.csv", "city").csv::<Row>().count(), "bad_record", "line 2, column `city`");
    assert_fails(read("a.jsonl", "n").json_lines::<Row>().count(), "bad_record", "line 2");
    assert_fails(read("a.csv", "n").text().count(), "invalid_argument", "no `n=` folder");
    assert_fails(read("t", "k").text().count(), "bad_record", "`t/k=x/a`");
    sc.parallelize([json!({"a": {"b": 2}})], 1).save("nested").parquet().unwrap();
    assert_fails(
        read("nested", "a.b").parquet::<Row>().count(),
        "invalid_argument",
        "nearest is `a`",
    );
}

#[test]
fn a_key_that_is_rare_in_json_can_be_filtered_by() {
    let lines = "{\"id\":NaN}\n".repeat(2000) + "{\"id\":1.5,\"error\":\"x\"}\n";
    let (_root, sc) = root(&[("a.jsonl", lines.as_bytes())]);
    let errors = sc.read("a.jsonl").filter(column("error").is_not_null()).json_lines::<Value>();
    assert_eq!(errors.collect().unwrap(), [json!({"id": 1.5, "error": "x"})]);
}

#[test]
fn count_asks_a_record_that_checks_itself() {
    #[derive(Deserialize)]
    #[serde(remote = "Self")]
    struct Checked {
        value: i64,
    }
    impl<'de> Deserialize<'de> for Checked {
        fn deserialize<D: serde::Deserializer<'de>>(row: D) -> Result<Self, D::Error> {
            let row = Self::deserialize(row)?;
            if row.value < 0 { Err(serde::de::Error::custom("it is negative")) } else { Ok(row) }
        }
    }
    let (_root, sc) = root(&[]);
    sc.range(-1, 2, 1, 1).save("t").parquet().unwrap();
    assert_fails(sc.parquet::<Checked>("t").count(), "bad_record", "it is negative");
}

#[test]
fn a_column_that_only_newer_files_have_is_null_in_the_others() {
    let (_root, sc) = root(&[]);
    sc.parallelize([json!({"id": 1})], 1).save("t").parquet().unwrap();
    sc.parallelize([json!({"id": 2, "new": 5})], 1).save("t").append().parquet().unwrap();
    let ids = |condition| sc.read("t").filter(condition).parquet::<(i64,)>().collect().unwrap();
    assert_eq!([ids(column("new").is_null()), ids(column("new").at_most(&5))], [[(1,)], [(2,)]]);
}

/// Overwrites the start of a column's only page, which is found by the column's first value.
fn corrupt_page(root: &TempDir, first_value: &[u8]) {
    let path = root.path().join("t/part-00000.parquet");
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(first_value.len()).position(|it| it == first_value).unwrap();
    bytes[at - 12..at].fill(0xff);
    std::fs::write(path, bytes).unwrap();
}

#[test]
fn only_the_named_fields_of_a_nested_struct_are_decoded() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Outer {
        items: Vec<Option<Inner>>,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Inner {
        last: i64,
    }
    let (root, sc) = root(&[]);
    let row = json!({"items": [{"first": 0x1234_5678_9abc_i64, "last": 7}, null]});
    sc.parallelize([row], 1).save("t").compression(Compression::None).parquet().unwrap();
    corrupt_page(&root, &0x1234_5678_9abc_i64.to_le_bytes());
    assert_fails(sc.parquet::<Row>("t").collect(), "bad_file", "part-00000");
    let expected = Outer { items: vec![Some(Inner { last: 7 }), None] };
    assert_eq!(sc.parquet::<Outer>("t").collect().unwrap(), [expected]);
}

#[test]
fn count_decodes_only_what_could_fail() {
    macro_rules! count {
        ($sc:ident, $($(#[$attribute:meta])* $field:ident: $type:ty),*) => {{
            #[derive(Deserialize)]
            #[allow(dead_code)]
            struct Fields { $($(#[$attribute])* $field: $type),* }
            $sc.parquet::<Fields>("t").count()
        }};
    }
    let (root, sc) = root(&[]);
    let rows = [
        json!({"id": 0x1234_5678_9abc_i64, "n": -1, "name": "a"}),
        json!({"id": 2, "n": null, "name": "b"}),
    ];
    sc.parallelize(rows, 1).save("t").compression(Compression::None).parquet().unwrap();
    corrupt_page(&root, &0x1234_5678_9abc_i64.to_le_bytes());
    assert_fails(sc.parquet::<Row>("t").cache().count(), "bad_file", "part-00000");
    assert_eq!(sc.parquet::<Row>("t").count().unwrap(), 2);
    assert_eq!(count!(sc, id: i64, n: Option<f64>, name: String, absent: Option<bool>).unwrap(), 2);

    assert_fails(count!(sc, n: i64), "bad_record", "row 2, column `n`");
    assert_fails(count!(sc, n: Option<u64>), "bad_record", "row 1, column `n`");
    assert_fails(count!(sc, name: Date), "bad_record", "column `name`");
    assert_fails(count!(sc, name: String, absent: bool), "bad_file", "absent");
    fn refuse<'de, D: serde::Deserializer<'de>>(value: D) -> Result<String, D::Error> {
        let name = String::deserialize(value)?;
        if name == "b" { Err(serde::de::Error::custom("not this one")) } else { Ok(name) }
    }
    assert_fails(
        count!(sc, #[serde(deserialize_with = "refuse")] name: String),
        "bad_record",
        "not this one",
    );
}
