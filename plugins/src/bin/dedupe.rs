//! `dedupe IN OUT BAD`: JSON Lines without repeats, whatever the order of their keys.
//!
//! Lines that are not JSON are set aside under BAD, and counted.

use serde_json::{Value, json};
use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let [_, input, out, bad] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: dedupe IN OUT BAD".into());
    };
    let sc = Context::new();
    let distinct = sc
        .read(input)
        .set_aside(bad, SaveMode::Overwrite)
        .json_lines::<Value>()
        .key_by(|record| {
            let mut sorted = record.clone();
            sorted.sort_all_objects();
            sorted.to_string()
        })
        .distinct_by_key()
        .values();
    let saved = distinct.save(out).overwrite().json_lines()?;
    sc.emit(&json!({"kept": saved.records, "bad": sc.counter("bad_records").value()}))
}
