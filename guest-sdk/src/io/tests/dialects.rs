//! Files as other programs write them: each is read with an option, and without it names that option.

use std::io::Write;

use proptest::prelude::*;

use super::*;
use crate::io::Reader;

fn rows(text: &str, options: impl Fn(Reader) -> Reader) -> Result<Vec<Vec<String>>> {
    let (_root, sc) = root(&[("in", text.as_bytes())]);
    let cells = |row: Row| row.values().map(|cell| cell.as_str().unwrap().to_owned()).collect();
    options(sc.read("in")).csv().map(cells).collect()
}

#[test]
fn files_with_no_header_lose_no_row() {
    let (_root, sc) = root(&[
        ("dated/0", b"7,2026-01-02\n8,2026-01-03\n"),
        ("dated/1", b"9,2026-01-04\n"),
        ("words/0", b"ant,red\nbee,gold\n"),
        ("words/1", b"cat,grey\n"),
    ]);
    for path in ["dated", "dated/0", "words"] {
        assert_fails(sc.csv::<(String, String)>(path).count(), "ambiguous_input", "`no_header()`");
    }
    assert_eq!(sc.read("dated").no_header().csv::<(u8, Date)>().count().unwrap(), 3);
}

#[test]
fn quotes_can_be_plain_text() {
    let joined = "n\tsize\tkind\n1\t\"long\tnail\n2\tshort\tpin\n3\t2\"\tscrew\n";
    assert_fails(rows(joined, |reader| reader.skip_bad(9)), "ambiguous_input", "`no_quoting()`");
    let read = rows(joined, Reader::no_quoting).unwrap();
    assert_eq!(read, [["1", "\"long", "nail"], ["2", "short", "pin"], ["3", "2\"", "screw"]]);
    assert_eq!(rows(joined, |reader| reader.quote('"')).unwrap().len(), 1);

    let stray = "n\tname\n1\t\"Red\" Wing\n2\tOak\n";
    assert_fails(rows(stray, |reader| reader), "bad_record", "`no_quoting()`");
    assert_eq!(rows(stray, Reader::no_quoting).unwrap(), [["1", "\"Red\" Wing"], ["2", "Oak"]]);
    assert_eq!(rows("a,b\n'x,''y',\"\n", |reader| reader.quote('\'')).unwrap(), [["x,'y", "\""]]);
}

#[test]
fn quotes_can_be_escaped_as_spark_does() {
    let text = "n,name\n1,\"3\\\"\"\n2,c:\\d\n3,\"\\\"Top\\\" hat\"\n";
    assert_fails(rows(text, |reader| reader.skip_bad(9)), "ambiguous_input", "`escape(");
    let read = rows(text, |reader| reader.escape('\\')).unwrap();
    assert_eq!(read, [["1", "3\""], ["2", "c:\\d"], ["3", "\"Top\" hat"]]);
}

#[test]
fn comments_are_left_out_only_if_the_job_says_so() {
    for text in ["# by hand, in May\nday,mm\n1,4\n2,0\n", "day,mm\n1,4\n# it's \"dry\n2,0\n"] {
        assert!(rows(text, |reader| reader).unwrap_err().message().contains("`comment('#')`"));
        assert_eq!(rows(text, |reader| reader.comment('#')).unwrap(), [["1", "4"], ["2", "0"]]);
    }
    assert_eq!(rows("a,b\n#1,x\n", |reader| reader).unwrap(), [["#1", "x"]]);
}

#[test]
fn empty_rows_and_empty_strings_can_be_kept() {
    let (_root, sc) = root(&[
        ("two", b"a,b\n7,8\n,\n\n9,9\n"),
        ("one", b"v\n7\n\n9\n"),
        ("text", b"a,b\n\"\",\n"),
    ]);
    for path in ["two", "one"] {
        assert_eq!(sc.csv::<(Option<u8>,)>(path).count().unwrap(), 2);
        let kept = sc.read(path).keep_empty_rows().csv::<(Option<u8>,)>().map(|row| row.0);
        assert_eq!(kept.collect().unwrap(), [Some(7), None, Some(9)]);
    }
    let texts = sc.read("text").keep_empty_strings().csv::<(Option<String>, Option<String>)>();
    assert_eq!(texts.collect().unwrap(), [(Some(String::new()), None)]);
}

proptest! {
    #![proptest_config(seeded_config(15))]

    #[test]
    fn escapes_and_comments_survive_any_split(cells in prop::collection::vec("[a\"\\\\,#\n]{0,5}", 1..5)) {
        let line = |cell: &String| format!("# \"\nx,\"{}\"\n", cell.replace('\\', "\\\\").replace('"', "\\\""));
        let text = format!("a,b\n{}", cells.iter().map(line).collect::<String>());
        let expected: Vec<_> = cells.iter().map(|cell| vec!["x".to_owned(), cell.clone()]).collect();
        for partitions in 1..=text.len() {
            let read = rows(&text, |reader| reader.escape('\\').comment('#').min_partitions(partitions));
            prop_assert_eq!(&read.unwrap(), &expected, "{} partitions", partitions);
        }
    }
}

#[test]
fn folders_fill_the_fields_of_json_lines() {
    #[derive(Serialize, Deserialize)]
    struct Visit {
        n: u8,
        site: Option<String>,
    }
    let (_root, sc) =
        root(&[("t/site=x/0", b"{\"n\":1}"), ("t/site=y/0", b"{\"n\":2,\"site\":\"own\"}")]);
    let visits = sc.json_lines::<Visit>("t").map(|visit| (visit.n, visit.site.unwrap()));
    assert_eq!(visits.collect().unwrap(), [(1, "x".to_owned()), (2, "own".to_owned())]);
    assert_eq!(sc.json_lines::<Value>("t").first().unwrap(), json!({"n": 1, "site": "x"}));
}

#[test]
fn half_a_character_in_json_is_named_or_replaced() {
    let (_root, sc) = root(&[("in", br#"["ok \ud83d\ude00", "cut \ud83d"]"#)]);
    assert_fails(sc.json_lines::<Value>("in").count(), "bad_record", "half a character");
    assert_fails(sc.json_lines::<Vec<String>>("in").count(), "bad_record", "half a character");
    let replaced = sc.read("in").replace_invalid().json_lines::<Vec<String>>();
    assert_eq!(replaced.first().unwrap(), ["ok 😀", "cut \u{fffd}"]);
}

#[test]
fn a_file_that_is_no_text_is_decompressed_or_named() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(b"[1]\n[2]\n").unwrap();
    let (_root, sc) =
        root(&[("no-extension", &gzip.finish().unwrap()), ("zip", b"PK\x03\x04\x14\0")]);
    let read = sc.read("no-extension").min_partitions(3).skip_bad(9).json_lines::<[u8; 1]>();
    assert_eq!(read.collect().unwrap(), [[1], [2]]);

    sc.parallelize([1], 1).save("table").parquet().unwrap();
    for (path, name) in [("zip", "zip archive"), ("table", "but Parquet")] {
        assert_fails(sc.text_file(path).count(), "bad_file", name);
        assert_fails(sc.csv::<Row>(path).count(), "bad_file", name);
        assert_fails(sc.read(path).skip_bad(9).json_lines::<Row>().count(), "bad_file", name);
    }
}

#[test]
fn a_glob_works_below_a_folder_whose_name_looks_like_one() {
    let (_root, sc) =
        root(&[("try [2]/x.txt", b"one"), ("Lee, Jo/x.txt", b"two"), ("{a}/x.txt", b"3")]);
    for (pattern, line) in [("try [2]/*.txt", "one"), ("Lee, Jo/*.txt", "two"), ("{a}/*", "3")] {
        assert_eq!(sc.text_file(pattern).collect().unwrap(), [line]);
    }
}

#[test]
fn a_field_that_no_file_has_is_reported_with_the_nearest_column() {
    use crate::io::column_check::{Csv, JsonLines, Parquet, absent_fields};

    #[derive(Serialize, Deserialize)]
    struct Order {
        id: u8,
        discuont: Option<f64>,
        added: Option<u8>,
    }
    let (_root, sc) = root(&[]);
    for (name, row) in
        [("a", json!({"id": 1, "discount": 0.5})), ("b", json!({"id": 2, "added": 1}))]
    {
        let rows = sc.parallelize([row], 1);
        rows.save(format!("csv/{name}")).csv().unwrap();
        rows.save(format!("json/{name}")).json_lines().unwrap();
        rows.save(format!("parquet/{name}")).parquet().unwrap();
    }
    let (wanted, fields) = crate::io::trace::for_reading::<Order>();
    let [csv, json, parquet] = ["csv", "json", "parquet"].map(|path| sc.read(path));
    for warnings in [
        absent_fields(&csv, &csv.find().unwrap(), &fields, Csv(&wanted)),
        absent_fields(&json, &json.find().unwrap(), &fields, JsonLines),
        absent_fields(&parquet, &parquet.find().unwrap(), &fields, Parquet),
    ] {
        let [warning] = &warnings[..] else { panic!("{warnings:?}") };
        assert!(warning.contains("`discuont`") && warning.ends_with("`discount`"), "{warning}");
    }
}
