//! What becomes of single records: `records CASE`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

fn parse_amount(line: &str) -> u32 {
    line.parse().expect("an amount")
}

#[inline(never)]
fn try_parse_amount(line: &str) -> Result<u32> {
    Ok(line.parse::<u32>()?)
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
enum Id {
    User(String),
    Org(String),
}

fn main() -> Result<()> {
    let sc = Context::new();
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "panic" => sc.emit(&sc.text_file("amounts.txt").map(|line| parse_amount(&line)).sum()?),
        "error" => sc.emit(&sc.text_file("amounts.txt").try_map(|it| try_parse_amount(&it)).sum()?),
        "error-in-main" => sc.emit(&try_parse_amount("seven")?),
        "show" => {
            let lines = sc.text_file("amounts.txt").show_bad();
            sc.emit(&lines.try_map(|line| try_parse_amount(&line)).sum()?)
        }
        "set-aside" => {
            let lines = sc.text_file("amounts.txt").set_aside("bad", SaveMode::Overwrite);
            sc.emit(&lines.skip_bad(1).try_map(|line| try_parse_amount(&line)).sum()?)?;
            sc.emit(&sc.json_lines::<serde_json::Value>("bad").collect()?)
        }
        "untagged" => {
            let ids = sc.parallelize([Id::User("ann".into()), Id::Org("acme".into())], 1);
            let codes = [ids.collect().err(), ids.key_by(|_| 1).collect().err()];
            sc.emit(&codes.map(|error| error.map(|error| error.code().to_owned())))
        }
        "usize" => {
            let sizes = sc.parallelize([1_500_000_000usize; 4], 1);
            let codes = [sizes.reduce(|a, b| a + b).err(), sizes.sum().err()];
            sc.emit(&codes.map(|error| error.map(|error| error.message().contains("overflow"))))?;
            sc.emit(&(usize::BITS, sizes.map(|size| size as u64).sum()?))
        }
        "partitions" => {
            let wide = HashPartitioner::new(1000);
            let owned = (Text::from("a text too long to be inline"), Some(-1isize), vec![7u16]);
            sc.emit(&[wide.partition(&7usize), wide.partition(&"word"), wide.partition(&owned)])
        }
        "json" => {
            let rows = sc.json_lines::<BTreeMap<Text, serde_json::Value>>("rows.jsonl");
            rows.repartition(1).cache().collect()?.iter().try_for_each(|row| sc.emit(row))
        }
        other => Err(format!("there is no case {other}").into()),
    }
}
