//! `inspect text|csv|jsonl|parquet PATH [PARTITIONS] [OPTION[=VALUE]]...`: every record, in order.

use serde_json::Value;
use wisk_sdk::prelude::*;

const USAGE: &str = "usage: inspect text|csv|jsonl|parquet PATH [PARTITIONS] \
                     [encoding=NAME] [replace_invalid] [delimiter=CHARACTER] [quote=CHARACTER] \
                     [no_quoting] [escape=CHARACTER] [comment=CHARACTER] [skip_rows=N] [no_header] \
                     [keep_empty_rows] [ignore_table_log] [skip_bad=N]";

fn main() -> Result<()> {
    let [_, format, path, options @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(USAGE.into());
    };
    let sc = Context::new();
    let mut reader = sc.read(path);
    for option in options {
        reader = match option.split_once('=').unwrap_or((option, "")) {
            ("encoding", name) => reader.encoding(name),
            ("replace_invalid", "") => reader.replace_invalid(),
            ("delimiter", character) => reader.delimiter(character.parse()?),
            ("quote", character) => reader.quote(character.parse()?),
            ("no_quoting", "") => reader.no_quoting(),
            ("escape", character) => reader.escape(character.parse()?),
            ("comment", character) => reader.comment(character.parse()?),
            ("skip_rows", count) => reader.skip_rows(count.parse()?),
            ("no_header", "") => reader.no_header(),
            ("keep_empty_rows", "") => reader.keep_empty_rows(),
            ("ignore_table_log", "") => reader.ignore_table_log(),
            ("skip_bad", limit) => reader.skip_bad(limit.parse()?),
            _ => reader.min_partitions(option.parse().map_err(|_| USAGE)?),
        };
    }
    let records: Rdd<Value> = match format.as_str() {
        "text" => reader.map_lines(|line| line.into()),
        "csv" => reader.csv(),
        "jsonl" => reader.json_lines(),
        "parquet" => reader.parquet(),
        _ => return Err(USAGE.into()),
    };
    records.collect()?.iter().try_for_each(|record| sc.emit(record))
}
