//! Column buffers in both directions, and tables of unknown schema.

use proptest::prelude::*;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flat {
    flag: Option<bool>,
    small: Option<i16>,
    count: u64,
    ratio: Option<f32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    day: Option<Date>,
    at: Option<Timestamp>,
    tags: Vec<String>,
}

fn flat() -> impl Strategy<Value = Flat> {
    let numbers = any::<(Option<bool>, Option<i16>, u64, Option<i16>, Option<i32>)>();
    let texts = (prop::option::of("[aé😀]{0,3}"), prop::collection::vec("x?", 0..3));
    (numbers, texts).prop_map(|((flag, small, count, ratio, time), (name, tags))| {
        let micros = time.map(|time| i64::from(time) * 1_000_001);
        let at = micros.and_then(chrono::DateTime::from_timestamp_micros).map(Timestamp);
        let (ratio, day) = (ratio.map(|ratio| f32::from(ratio) / 7.0), at.map(|at| at.date()));
        Flat { flag, small, count, ratio, name, day, at, tags }
    })
}

proptest! {
    #![proptest_config(seeded_config(30))]

    #[test]
    fn records_come_back_from_column_buffers(rows in prop::collection::vec(flat(), 0..40)) {
        let (_root, sc) = root(&[]);
        sc.parallelize(rows.clone(), 2).save("out").parquet().unwrap();
        prop_assert_eq!(sc.parquet::<Flat>("out").collect().unwrap(), rows);
    }
}

#[test]
fn rows_keep_their_order_and_numbers_across_batches() {
    let (_root, sc) = root(&[]);
    let row = |n: i64| (n, "x".repeat(if n % 500 == 7 { 200_000 } else { 1 }), vec![n]);
    sc.range(0, 3000, 1, 1).map(row).save("out").parquet().unwrap();
    let read = sc.parquet::<(i64, String, Vec<i64>)>("out").collect().unwrap();
    assert!(read.into_iter().eq((0..3000).map(row)));
    let narrow = sc.parquet::<(u8, String, Vec<i64>)>("out").count();
    assert_fails(narrow, "bad_record", "row 257, column `_1`");
}

#[test]
fn a_record_that_needs_converting_keeps_its_place() {
    /// Its even numbers are written as integers, though it reads a float.
    #[derive(Clone, Deserialize)]
    struct Mixed(f64);

    impl Serialize for Mixed {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0 % 2.0 {
                0.0 => serializer.serialize_i64(self.0 as i64),
                _ => serializer.serialize_f64(self.0),
            }
        }
    }
    let (_root, sc) = root(&[]);
    let rows = sc.range(1, 5, 1, 1).map(|n| (n.to_string(), Mixed(n as f64)));
    rows.save("out").parquet().unwrap();
    let expected: Vec<_> = (1..5).map(|n| (n.to_string(), f64::from(n))).collect();
    assert_eq!(sc.parquet::<(String, f64)>("out").collect().unwrap(), expected);
}

#[test]
fn a_mismatch_names_the_columns_type_and_the_fields() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Nested<T> {
        outer: Inner<T>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Inner<T> {
        inner: T,
    }
    let (_root, sc) = root(&[]);
    let day: Date = "2026-03-04".parse().unwrap();
    sc.parallelize([(12.5, day)], 1).save("t").decimal("_1", 18, 2).parquet().unwrap();
    let fails = |read: Result<u64>, text| assert_fails(read, "bad_record", text);
    fails(sc.parquet::<(i64, Date)>("t").count(), "DECIMAL(18,2) does not fit `i64`: 12.50 is");
    fails(sc.parquet::<(f64, i64)>("t").count(), "DATE does not fit `i64`: 2026-03-04 is a date");

    let nested = sc.range(0, 1, 1, 1).map(|_| Nested { outer: Inner { inner: "x".to_owned() } });
    nested.save("n").parquet().unwrap();
    fails(sc.parquet::<Nested<u8>>("n").count(), "`outer.inner`: VARCHAR does not fit `u8`");
    assert_fails(sc.parquet::<Flat>("n").count(), "bad_file", "the file has [\"outer\"]");
}

#[test]
fn fields_are_never_filled_from_the_wrong_column() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Aliased {
        #[serde(alias = "old")]
        new: i64,
        other: i64,
    }
    let (_root, sc) = root(&[]);
    let save = |row: Value| {
        sc.parallelize([row.clone()], 1).save("csv").overwrite().csv().unwrap();
        sc.parallelize([row], 1).save("parquet").overwrite().parquet().unwrap();
        [sc.csv::<Aliased>("csv").first(), sc.parquet("parquet").first()]
    };
    for read in save(json!({"other": 2, "old": 1})) {
        assert_eq!(read.unwrap(), Aliased { new: 1, other: 2 });
    }
    for read in save(json!({"old": 0, "new": 1, "other": 2})) {
        assert_fails(read, "bad_record", "duplicate field `new`");
    }
}

#[test]
fn a_deserialize_that_takes_only_a_map_gets_one() {
    struct ByName(i64);

    impl<'de> Visitor<'de> for ByName {
        type Value = Self;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
            Ok(Self(map.next_entry::<String, i64>()?.map_or(0, |entry| entry.1)))
        }
    }

    impl<'de> Deserialize<'de> for ByName {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_struct("ByName", &["value"], Self(0))
        }
    }
    let (_root, sc) = root(&[]);
    sc.parallelize([7], 1).save("out").parquet().unwrap();
    assert_eq!(sc.parquet::<ByName>("out").map(|row| row.0).collect().unwrap(), [7]);
}

#[test]
fn an_enum_with_values_comes_back() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Circle(f64),
        Square { side: i64 },
    }
    let (_root, sc) = root(&[]);
    let shapes = [Shape::Circle(0.5), Shape::Square { side: 2 }];
    sc.parallelize(shapes.clone(), 1).save("rows").parquet().unwrap();
    assert_eq!(sc.parquet::<Shape>("rows").collect().unwrap(), shapes);
    let fields = shapes.map(|shape| (shape,));
    sc.parallelize(fields.clone(), 1).save("fields").parquet().unwrap();
    assert_eq!(sc.parquet::<(Shape,)>("fields").collect().unwrap(), fields);
}

#[test]
fn a_table_has_the_columns_of_all_its_files_unless_they_disagree() {
    let (_root, sc) = root(&[]);
    let add = |row: Value| {
        let writer = sc.parallelize([row], 1).save("in").partition_by("k", |_| "a b");
        writer.append().allow_schema_change().parquet().unwrap();
    };
    add(json!({"a": 1, "b": "x"}));
    add(json!({"c": [true], "a": 2}));
    let table = sc.read("in").parquet_table().unwrap();
    table.rows.coalesce(1).save("out").parquet_as(&table.schema).unwrap();
    assert_eq!(
        sc.parquet::<Value>("out/k=a b/part-00000.parquet").collect().unwrap(),
        [
            json!({"a": 1, "b": "x", "c": null, "k": "a b"}),
            json!({"a": 2, "b": null, "c": [true], "k": "a b"})
        ]
    );
    add(json!({"a": 0.5}));
    assert_fails(sc.read("in").parquet_table().map(drop), "schema_conflict", "`a` is DOUBLE");
}

#[test]
fn a_table_with_a_log_is_refused_by_name_unless_the_job_says_otherwise() {
    let logs = [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ];
    for (log, name) in logs {
        let (_root, sc) = root(&[(&format!("t/{log}"), b"{}")]);
        sc.parallelize([(1,)], 1).save("t/data").partition_by("k", |_| 1).parquet().unwrap();
        for path in ["t", "t/data", "t/data/k=1", "t/*/*/*.parquet"] {
            assert_fails(sc.parquet::<(i32,)>(path).count(), "bad_file", name);
        }
        assert_fails(sc.read("t").parquet_table().map(drop), "bad_file", "`ignore_table_log`");
        assert_eq!(sc.read("t").ignore_table_log().parquet::<(i32,)>().collect().unwrap(), [(1,)]);
    }
}
