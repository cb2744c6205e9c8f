use proptest::prelude::*;

use super::*;
use crate::io::BadRecord;

proptest! {
    #![proptest_config(seeded_config(20))]

    #[test]
    fn lines_come_once_and_in_order_in_any_number_of_partitions(
        lines in prop::collection::vec(("[aé😀 ]{0,5}", prop::sample::select(vec!["\n", "\r\n", "\rx\n"])), 0..7),
        last in "[aé]{0,3}",
    ) {
        let text: String = lines.iter().map(|(line, end)| format!("{line}{end}")).chain([last]).collect();
        let expected: Vec<String> = text.replace("\r\n", "\n").replace('\r', "\n").lines().map(String::from).collect();
        let (_root, sc) = root(&[("in", text.as_bytes())]);
        for partitions in 1..=text.len() {
            let read = sc.read("in").min_partitions(partitions).map_lines(str::to_owned);
            prop_assert_eq!(read.num_partitions().unwrap(), partitions);
            prop_assert_eq!(&read.collect().unwrap(), &expected);
        }
    }
}

#[test]
fn empty_files_and_folders_have_no_partitions_and_a_missing_one_is_an_error() {
    let (_root, sc) = root(&[("empty", b""), ("done/_SUCCESS", b""), ("mark", b"\xef\xbb\xbf")]);
    assert_eq!(sc.text_file("empty,done").num_partitions().unwrap(), 0);
    assert_eq!(sc.text_file("mark").count().unwrap(), 0);
    assert_eq!(sc.whole_files("empty").collect().unwrap(), [("empty".into(), String::new())]);
    assert_fails(sc.text_file("empty,gone").count(), "not_found", "`gone` does not exist");
}

#[test]
fn compressed_members_are_joined_in_one_partition_without_the_byte_order_mark() {
    for (compression, name) in
        [(Compression::Gzip, "part-00000.gz"), (Compression::Zstd, "part-00000.zst")]
    {
        let (folder, sc) = root(&[]);
        let member = |line: &'static str| {
            sc.parallelize([line], 1)
                .save("out")
                .overwrite()
                .compression(compression)
                .text()
                .unwrap();
            sc.read_bytes("out").unwrap()
        };
        std::fs::write(folder.path().join(name), [member("\u{feff}one"), member("two")].concat())
            .unwrap();
        let lines = sc.read(name).min_partitions(4).text();
        assert_eq!(lines.glom().collect().unwrap(), [["one", "two"]]);
    }
}

#[test]
fn small_files_share_tasks_unless_more_are_asked_for() {
    let names: Vec<String> = (0..200).map(|index| format!("in/{index:03}")).collect();
    let (_root, sc) =
        root(&names.iter().map(|name| (name.as_str(), name.as_bytes())).collect::<Vec<_>>());
    assert!(sc.text_file("in").num_partitions().unwrap() <= 8);
    assert_eq!(sc.text_file("in").map(String::from).collect().unwrap(), names);
    assert_eq!(sc.read("in").min_partitions(50).whole_files().num_partitions().unwrap(), 50);
    assert_eq!(sc.read("in").min_partitions(500).whole_files().num_partitions().unwrap(), 200);
}

#[test]
fn invalid_text_is_an_error_with_its_place_unless_an_option_says_what_to_do() {
    let mut unpaired = utf16("\u{feff}é\r\n");
    unpaired.extend([0x00, 0xd8, b'x', 0]);
    let (_root, sc) = root(&[
        ("old", b"one\r\ntwo\rcaf\xe9\n"),
        ("wide", &utf16("\u{feff}é\r\n😀")),
        ("broken", &unpaired),
    ]);
    assert_fails(
        sc.read("old").min_partitions(3).text().count(),
        "bad_record",
        "`old` line 3, column 4: the text is not valid UTF-8; name the file's `encoding`",
    );
    assert_eq!(sc.read("old").encoding("latin1").text().collect().unwrap()[2], "café");
    assert_eq!(sc.read("old").replace_invalid().text().collect().unwrap()[2], "caf\u{fffd}");
    assert_fails(sc.read("old").encoding("klingon").text().count(), "invalid_option", "klingon");
    assert_eq!(sc.read("wide").min_partitions(5).text().collect().unwrap(), ["é", "😀"]);
    assert_fails(sc.text_file("broken").count(), "bad_record", "line 2, column 1");
}

#[test]
fn a_line_longer_than_a_frame_is_whole_and_one_over_the_limit_is_an_error() {
    let (_root, sc) = root(&[("in", format!("a\n{}\nb", "é".repeat(300_000)).as_bytes())]);
    assert_eq!(
        sc.read("in").min_partitions(7).map_lines(str::len).collect().unwrap(),
        [1, 600_000, 1]
    );
    assert_fails(
        sc.read("in").max_record_bytes(599_999).text().count(),
        "record_limit",
        "`in` line 2",
    );
}

#[test]
fn bad_records_fail_the_job_or_are_counted_once_and_left_out() {
    let (_root, sc) = root(&[("in", b"1\n{\n2\n\"\xff\"\n\n3\n\"\xc3\xa9\" x\n")]);
    let reader = || sc.read("in").min_partitions(4);
    assert_fails(
        reader().json_lines::<Value>().count(),
        "bad_record",
        "`in` line 2, column 1: EOF while parsing",
    );
    assert_fails(
        reader().skip_bad(2).json_lines::<Value>().count(),
        "bad_record_limit",
        "the first is `in` line 2",
    );

    let before = sc.counter("bad_records").value();
    let good = reader().set_aside("bad", SaveMode::ErrorIfExists).json_lines::<Value>();
    assert_eq!(
        (good.count().unwrap(), good.collect().unwrap()),
        (3, vec![json!(1), json!(2), json!(3)])
    );
    assert_eq!(sc.counter("bad_records").value() - before, 3);
    let bad = sc
        .json_lines::<BadRecord>("bad")
        .map(|bad| json!([bad.line, bad.byte, bad.column, bad.record]));
    assert_eq!(
        bad.collect().unwrap(),
        [json!([2, 2, "1", "{"]), json!([4, 6, "2", "\"\\xFF\""]), json!([7, 13, "5", "\"é\" x"])]
    );
}

#[test]
fn a_failing_closure_names_its_input() {
    let (_root, sc) = root(&[("in", b"1\nx\n")]);
    let numbers = sc.text_file("in").try_map(|line| Ok(line.parse::<u8>()?));
    assert_fails(numbers.count(), "job_error", "reading in, bytes 0 to 3");
}
