//! Decimals, dates, times, UUIDs and NaN through every format.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use rust_decimal::Decimal;
use uuid::Uuid;

use super::*;
use crate::io::{EpochUnit, Reader};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Payment {
    amount: Decimal,
    day: NaiveDate,
    clock: Option<NaiveTime>,
    local: NaiveDateTime,
    at: DateTime<Utc>,
    id: Uuid,
    fees: Vec<Decimal>,
    wide: i128,
}

fn payment() -> Payment {
    Payment {
        amount: decimal("1234567890123456.78"),
        day: "2026-03-04".parse().unwrap(),
        clock: "05:06:07.000008".parse().ok(),
        local: "1969-12-31T23:59:59.5".parse().unwrap(),
        at: "2026-03-04T05:06:07.000008Z".parse().unwrap(),
        id: Uuid::from_u128(0x0011_2233_4455_6677_8899_aabb_ccdd_eeff),
        fees: vec![decimal("-0.10")],
        wide: -(10_i128.pow(37)),
    }
}

fn decimal(text: &str) -> Decimal {
    Decimal::from_str_exact(text).unwrap()
}

#[derive(Debug, Serialize, Deserialize)]
struct One<T> {
    v: T,
}

/// Reads one value from CSV and from JSON Lines, which must agree.
#[track_caller]
fn read<T: Data + Debug>(json: &str, options: impl Fn(Reader) -> Reader) -> Result<T> {
    let (csv, line) = (format!("v,w\n{json},x\n"), format!("{{\"v\":{json}}}"));
    let (_root, sc) = root(&[("csv", csv.as_bytes()), ("json", line.as_bytes())]);
    let from_csv = options(sc.read("csv")).csv::<One<T>>().first().map(|row| row.v);
    let from_json = options(sc.read("json")).json_lines::<One<T>>().first().map(|row| row.v);
    let [one, other] =
        [&from_csv, &from_json].map(|read| format!("{:?}", read.as_ref().map_err(Error::code)));
    assert_eq!(one, other, "{json}");
    from_json
}

fn no_options(reader: Reader) -> Reader {
    reader
}

#[test]
fn every_format_and_a_shuffle_give_back_the_same_values() {
    let (_root, sc) = root(&[]);
    let payments = sc.parallelize([payment()], 1).repartition(2);
    payments.save("csv").csv().unwrap();
    payments.save("json").json_lines().unwrap();
    payments.save("parquet").parquet().unwrap();
    for read in [sc.csv::<Payment>("csv"), sc.json_lines("json"), sc.parquet("parquet")] {
        assert_eq!(read.collect().unwrap(), [payment()]);
    }
    assert_eq!(
        column_types(&sc, "parquet"),
        [
            "DECIMAL(38,18)",
            "DATE",
            "TIME(6)",
            "TIMESTAMP(6)",
            "TIMESTAMP(6) WITH TIME ZONE",
            "UUID",
            "LIST(DECIMAL(38,18))",
            "DECIMAL(38,0)"
        ]
    );
}

#[test]
fn a_decimal_is_saved_with_the_jobs_digits_or_not_at_all() {
    let (_root, sc) = root(&[]);
    let save = |text: &str, precision, scale| {
        let rows = sc.parallelize([(decimal(text),)], 1);
        rows.save("out").overwrite().decimal("_1", precision, scale).parquet()
    };
    for (text, precision) in [("-1234567.8", 9), ("1234567890123456.78", 18), ("-0.01", 30)] {
        save(text, precision, 2).unwrap();
        assert_eq!(column_types(&sc, "out"), [format!("DECIMAL({precision},2)")]);
        assert_eq!(sc.parquet::<(Decimal,)>("out").first().unwrap().0, decimal(text));
        assert_eq!(sc.parquet::<(f64,)>("out").first().unwrap().0, text.parse::<f64>().unwrap());
    }
    assert_fails(save("0.125", 9, 2), "bad_record", "DECIMAL(9,2) cannot hold \"0.125\"");
    assert_fails(save("10000000", 9, 2), "bad_record", "more digits with `decimal`");
    assert_fails(save("1", 39, 2), "invalid_option", "from 1 to 38");
    let misspelt = sc.parallelize([payment()], 1).save("other").decimal("amont", 9, 2).parquet();
    assert_fails(misspelt, "invalid_option", "there is no `amont`");
}

#[test]
fn decimals_of_every_length_and_scale_come_back_as_they_were() {
    let (_root, sc) = root(&[]);
    let sizes = [0, 1, 10, 99, i128::from(u64::MAX), i128::from(u64::MAX) + 1, (1 << 96) - 1];
    for scale in [0, 1, 19, 20, 28] {
        let signed = sizes.iter().flat_map(|&size| [size, -size]);
        let rows: Vec<_> = signed.map(|n| (Decimal::from_i128_with_scale(n, scale),)).collect();
        let writer = sc.parallelize(rows.clone(), 1).save("out").overwrite();
        writer.decimal("_1", 38, scale).parquet().unwrap();
        let read = sc.parquet::<(Decimal,)>("out").collect().unwrap();
        assert_eq!(format!("{read:?}"), format!("{rows:?}"));
    }
}

#[test]
fn a_time_is_never_cut_to_microseconds_unasked() {
    let (_root, sc) = root(&[]);
    let fine: DateTime<Utc> = "2026-03-04T05:06:07.000000008Z".parse().unwrap();
    let writer = || sc.parallelize([(fine,)], 1).save("out").overwrite();
    assert_fails(writer().parquet(), "bad_record", "`nanoseconds`");
    for writer in [writer().nanoseconds("_1"), writer().as_text("_1")] {
        writer.parquet().unwrap();
        assert_eq!(sc.parquet::<(DateTime<Utc>,)>("out").collect().unwrap(), [(fine,)]);
    }
}

#[test]
fn an_append_takes_the_types_that_the_table_has() {
    let (_root, sc) = root(&[]);
    let writer = |path| sc.parallelize([payment()], 1).save(path).partition_by("k", |_| 1).append();
    // As release 0.1.0 saved it.
    let columns = ["amount", "day", "clock", "local", "at", "id", "fees"];
    columns.iter().fold(writer("old"), |writer, name| writer.as_text(name)).parquet().unwrap();
    writer("narrow").decimal("amount", 18, 2).nanoseconds("at").parquet().unwrap();
    for path in ["old", "narrow"] {
        let before = column_types(&sc, path);
        writer(path).parquet().unwrap();
        assert_eq!(column_types(&sc, &format!("{path}/k=1/part-00001.parquet")), before);
        assert_eq!(sc.parquet::<Payment>(path).collect().unwrap(), [payment(), payment()]);
    }
    assert_fails(writer("old").decimal("amount", 18, 2).parquet(), "schema_conflict", "`amount`");
}

#[test]
fn a_save_runs_its_input_once() {
    let (_root, sc) = root(&[]);
    let calls = sc.counter("calls");
    let counted = calls.clone();
    let payments = sc.range(0, 10, 1, 2).map(move |_| (counted.add(1), payment()).1);
    payments.save("typed").parquet().unwrap();
    assert_eq!(calls.value(), 10);
    payments.map(|payment| json!(payment.day)).save("dynamic").parquet().unwrap();
    assert_eq!(calls.value(), 20);
}

#[test]
fn a_decimal_is_read_exactly_or_refused() {
    for text in ["1234567890123456.78", "-0.10", "79228162514264337593543950335"] {
        assert_eq!(read::<Decimal>(text, no_options).unwrap().to_string(), text);
    }
    assert_eq!(read::<Decimal>("1.2E+03", no_options).unwrap(), decimal("1200"));
    assert_eq!(read::<Decimal>("\"1.234\"", Reader::decimal_comma).unwrap(), decimal("1234"));
    assert_eq!(read::<Decimal>("\"12,50\"", Reader::decimal_comma).unwrap(), decimal("12.50"));
    assert_fails(read::<Decimal>("\"12,50\"", no_options), "ambiguous_input", "`decimal_comma`");
    for text in ["0.12345678901234567890123456789", "79228162514264337593543950336", "\"NaN\""] {
        assert_fails(read::<Decimal>(text, no_options), "bad_record", "fits `Decimal`");
    }
}

#[test]
fn a_whole_float_is_an_integer_and_no_other_is() {
    assert_eq!(read::<Option<i64>>("5.0", no_options).unwrap(), Some(5));
    for number in [0, -7, 999_999_999_999_999_999, i64::MIN, i64::MAX] {
        assert_eq!(read::<Option<i64>>(&number.to_string(), no_options).unwrap(), Some(number));
    }
    assert_eq!(read::<u128>(&u128::MAX.to_string(), no_options).unwrap(), u128::MAX);
    assert_fails(read::<i64>("\"-\"", no_options), "bad_record", "a whole number");
    assert_eq!(read::<i64>("1.2E+03", no_options).unwrap(), 1200);
    assert_eq!(read::<i64>("9007199254740993.0", no_options).unwrap(), 9_007_199_254_740_993);
    assert_fails(read::<i64>("5.5", no_options), "bad_record", "a whole number that fits i64");
    assert_fails(read::<u8>("256.0", no_options), "bad_record", "a whole number that fits u8");

    let (_root, sc) = root(&[]);
    sc.parallelize([(Some(5.0),), (None,), (Some(0.5),)], 1).save("floats").parquet().unwrap();
    let read = sc.read("floats").skip_bad(1).parquet::<(Option<i64>,)>();
    assert_eq!(read.collect().unwrap(), [(Some(5),), (None,)]);
}

#[test]
fn a_named_date_format_is_never_replaced_by_another_order() {
    let day = |text: &str, format: &str| {
        let day = read::<Date>(text, |reader| reader.date_format(format));
        let chrono = read::<NaiveDate>(text, |reader| reader.date_format(format));
        assert_eq!(day.as_deref().ok(), chrono.as_ref().ok());
        day.map(|day| day.to_string())
    };
    assert_eq!(day("\"12.04.2026\"", "%m.%d.%Y").unwrap(), "2026-12-04");
    assert_fails(day("\"13.04.2026\"", "%m.%d.%Y"), "bad_record", "`date_format`");
    assert_fails(day("\"2026-03-13\"", "%Y-%d-%m"), "bad_record", "`date_format`");
    assert_eq!(day("\"04/03/2026\"", "%d/%m/%Y").unwrap(), "2026-03-04");
    assert_eq!(day("\"2026-03-04\"", "%d/%m/%Y").unwrap(), "2026-03-04");
    assert_fails(read::<Date>("\"04/03/2026\"", no_options), "ambiguous_input", "`date_format`");
    assert_fails(read::<Date>("\"2026-02-30\"", no_options), "bad_record", "is not a date");
}

#[test]
fn a_number_is_a_time_only_in_a_named_unit() {
    let time = |text, unit| read::<Timestamp>(text, |reader| reader.epoch_unit(unit));
    let expected: Timestamp = "2026-03-04T05:06:07Z".parse().unwrap();
    assert_eq!(time("1772600767000", EpochUnit::Millis).unwrap(), expected);
    assert_eq!(time("1772600767.0", EpochUnit::Seconds).unwrap(), expected);
    assert_fails(time("1772600767000", EpochUnit::Seconds), "bad_record", "`epoch_unit`");
    assert_fails(read::<Timestamp>("1772600767000", no_options), "ambiguous_input", "`epoch_unit`");
}

#[test]
fn a_time_with_an_offset_does_not_lose_it() {
    let text = "\"2026-03-04T05:06:07+01:00\"";
    assert_eq!(
        read::<DateTime<Utc>>(text, no_options).unwrap().to_string(),
        "2026-03-04 04:06:07 UTC"
    );
    assert_fails(
        read::<NaiveDateTime>(text, no_options),
        "bad_record",
        "read it into a `DateTime`",
    );
    assert_fails(read::<NaiveDate>(text, no_options), "bad_record", "has a time of day");
}

#[test]
fn nan_and_infinity_stay_apart_from_null() {
    for (text, number) in [("NaN", "NaN"), ("\"NaN\"", "NaN"), ("-Infinity", "-inf")] {
        assert_eq!(read::<Option<f64>>(text, no_options).unwrap().unwrap().to_string(), number);
    }
    assert_fails(read::<f32>("1e39", no_options), "bad_record", "fits f32");

    let (_root, sc) = root(&[]);
    let floats = [Some(1.5), Some(f64::NAN), Some(f64::INFINITY), None].map(|float| (float,));
    let rows = sc.parallelize(floats, 1);
    rows.save("csv").csv().unwrap();
    rows.save("json").json_lines().unwrap();
    rows.save("parquet").parquet().unwrap();
    sc.parquet::<Row>("parquet").save("dynamic").parquet().unwrap();
    assert_eq!(column_types(&sc, "dynamic"), ["DOUBLE"]);
    for read in [sc.csv("csv"), sc.json_lines("json"), sc.parquet("parquet"), sc.parquet("dynamic")]
    {
        let read: Vec<(Option<f64>,)> = read.collect().unwrap();
        assert_eq!(format!("{read:?}"), format!("{floats:?}"));
    }
    let emitted = crate::testing::emitted(|| sc.emit(&floats.map(|row| row.0))).unwrap();
    assert_eq!(emitted, [json!([1.5, "NaN", "Infinity", null])]);
}

#[test]
fn nested_values_follow_the_same_rules() {
    let text = r#"{"v":{"2026-03-04":[5.0,"1.10",1234567890123456.78]}}"#;
    let (_root, sc) = root(&[("in", text.as_bytes())]);
    let read = sc.json_lines::<One<BTreeMap<NaiveDate, (u8, Decimal, Decimal)>>>("in");
    let expected = BTreeMap::from([(payment().day, (5, decimal("1.10"), payment().amount))]);
    read.save("out").parquet().unwrap();
    assert_eq!(read.first().unwrap().v, expected);
    assert_eq!(sc.parquet::<One<BTreeMap<_, _>>>("out").first().unwrap().v, expected);
}

#[test]
fn a_time_that_could_mean_another_is_refused() {
    let zoned = |zone| Timestamp::parse(&format!("2026-03-04 05:06 {zone}"), "%F %R %Z");
    assert_eq!(zoned("GMT").unwrap().to_string(), "2026-03-04T05:06:00Z");
    assert!(zoned("PST").unwrap_err().message().contains("names its time zone"));
    assert_eq!("20260111".parse::<Date>().unwrap().to_string(), "2026-01-11");
    assert!("2026111".parse::<Date>().is_err());
}

#[test]
fn a_compression_is_known_by_its_extension() {
    let found = ["a.GZ", "a.zst", "a.xz"].map(Compression::of);
    assert_eq!(found, [Compression::Gzip, Compression::Zstd, Compression::None]);
}
