//! What becomes of single records: `records CASE`.

use std::collections::BTreeMap;

use wisk_sdk::prelude::*;

fn parse_amount(line: &str) -> u32 {
    line.parse().expect("an amount")
}

fn main() -> Result<()> {
    let sc = Context::new();
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "panic" => sc.emit(&sc.text_file("amounts.txt").map(|line| parse_amount(&line)).sum()?),
        "error" => {
            sc.emit(&sc.text_file("amounts.txt").try_map(|it| Ok(it.parse::<u32>()?)).sum()?)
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
