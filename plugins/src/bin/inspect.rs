//! `inspect text|csv|jsonl|parquet PATH [PARTITIONS] [OPTION=VALUE]...`: every record, in order.

use serde_json::Value;
use wisk_sdk::prelude::*;

const USAGE: &str = "usage: inspect text|csv|jsonl|parquet PATH [PARTITIONS] \
                     [encoding=NAME] [delimiter=CHARACTER] [skip_rows=N] [skip_bad=N]";

fn main() -> Result<()> {
    let [_, format, path, options @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(USAGE.into());
    };
    let sc = Context::new();
    let mut reader = sc.read(path);
    for option in options {
        reader = match option.split_once('=') {
            None => reader.min_partitions(option.parse().map_err(|_| USAGE)?),
            Some(("encoding", name)) => reader.encoding(name),
            Some(("delimiter", character)) => reader.delimiter(character.parse()?),
            Some(("skip_rows", count)) => reader.skip_rows(count.parse()?),
            Some(("skip_bad", limit)) => reader.skip_bad(limit.parse()?),
            Some(_) => return Err(USAGE.into()),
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
