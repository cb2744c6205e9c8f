use wisk_sdk::prelude::*;
use wisk_tests::*;

use super::folder_with;

/// The line of the guest's source that has `text`.
fn line_with(text: &str) -> String {
    let source = include_str!("../../guests/src/bin/records.rs");
    format!("src/bin/records.rs:{}", source.lines().position(|it| it.contains(text)).unwrap() + 1)
}

fn on_a_bad_amount(case: &str) -> Output {
    let folder = folder_with("amounts.txt", "12\n7\nseven\n");
    Run::new("records").data(&folder).args([case]).finish()
}

#[test]
fn a_panic_names_its_line_its_operator_and_its_input() {
    let (origin, call) = (line_with("an amount"), line_with("\"panic\""));
    let (origin, call) = (format!("panicked at {origin}"), format!("in map at {call}"));
    let texts =
        ["an amount", &origin, &call, "partition 0", "amounts.txt, bytes 0 to 10", "records::"];
    on_a_bad_amount("panic").failure(1, &texts);
}

#[test]
fn an_error_names_its_line_its_operator_and_its_input() {
    let (origin, call) = (line_with("parse::<u32>"), line_with("\"error\""));
    let (origin, call) = (format!("raised at {origin}"), format!("in try_map at {call}"));
    on_a_bad_amount("error")
        .failure(1, &["invalid digit", &origin, &call, "partition 0", "amounts.txt"]);
}

#[test]
fn a_returned_error_has_a_backtrace_and_is_printed_once() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    std::fs::write(cluster.data.join("amounts.txt"), "seven\n").unwrap();
    let module = cluster.client.upload("records");
    for case in ["error", "error-in-main"] {
        let submitted = cluster.client.wisk(&["submit", &module, "--", case]).finish();
        for output in [on_a_bad_amount(case), submitted] {
            output.failure(1, &["failed (job_error,", "backtrace:\n  records::try_parse_amount\n"]);
            assert_eq!(output.stderr.matches("invalid digit").count(), 1, "{}", output.stderr);
        }
    }
}

#[test]
fn a_failing_record_is_shown_or_set_aside() {
    on_a_bad_amount("show")
        .failure(1, &["invalid digit", "on the record \"seven\"", "amounts.txt"]);

    let output = on_a_bad_amount("set-aside");
    let saved = json!({
        "operator": format!("try_map at {}", line_with("skip_bad")),
        "input": "amounts.txt, bytes 0 to 10",
        "reason": "invalid digit found in string",
        "record": "seven",
    });
    assert_eq!(output.rows(), [json!(19), json!([saved])]);
    assert!(output.stderr.contains("counter bad_records: 1"), "{}", output.stderr);
}

#[test]
fn an_untagged_variant_is_not_collected_as_another() {
    assert_eq!(Run::new("records").args(["untagged"]).finish().rows(), [json!(["codec", "codec"])]);
}

#[test]
fn a_sum_beyond_32_bits_of_usize_fails_instead_of_wrapping() {
    let rows = Run::new("records").args(["usize"]).finish().rows();
    assert_eq!(rows, [json!([true, true]), json!([32, 6_000_000_000u64])]);
}

#[test]
fn a_key_has_the_same_partition_in_a_sandbox_and_natively() {
    let wide = HashPartitioner::new(1000);
    let owned = (Text::from("a text too long to be inline"), Some(-1isize), vec![7u16]);
    let native = [wide.partition(&7usize), wide.partition(&"word"), wide.partition(&owned)];
    assert_eq!(Run::new("records").args(["partitions"]).finish().rows(), [json!(native)]);
}

#[test]
fn json_values_cross_a_shuffle_a_cache_and_an_action() {
    let rows = [json!({"a": [1, -2, 0.5, null], "b": {"c": "d"}}), json!({"e": u64::MAX})];
    let folder = folder_with("rows.jsonl", &format!("{}\n{}\n", rows[0], rows[1]));
    assert_eq!(Run::new("records").data(&folder).args(["json"]).finish().rows(), rows);
}
