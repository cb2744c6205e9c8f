//! The job that the measure `edit` changes: visits by site and local hour, from a web server's log.

use std::collections::BTreeMap;

use chrono::{DateTime, Timelike};
use chrono_tz::Tz;
use regex::Regex;
use serde::{Deserialize, Serialize};
use url::Url;
use wisk_sdk::prelude::*;

const SETTINGS: &str = r#"
time_zone = "Europe/Berlin"
owners = { "site0.example" = "shop", "site1.example" = "news", "site2.example" = "blog" }
"#;

#[derive(Deserialize)]
struct Settings {
    time_zone: String,
    owners: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Visit {
    host: String,
    hour: u32,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Total {
    owner: String,
    hour: u32,
    visits: u64,
    bytes: u64,
}

fn log_line(n: i64) -> String {
    let (time, site, status) = (1_770_000_000 + 7 * n, n % 3, if n % 11 == 0 { 404 } else { 200 });
    format!(
        "{time} GET https://site{site}.example/page/{}?from=mail {status} {}",
        n % 997,
        n % 5003
    )
}

fn main() -> Result<()> {
    let sc = Context::new();
    let lines: i64 = std::env::args().nth(1).ok_or("usage: visits LINES")?.parse()?;
    let settings: Settings = toml::from_str(SETTINGS)?;
    let zone: Tz = settings.time_zone.parse()?;
    let pattern = Regex::new(r"^(\d+) GET (\S+) 200 (\d+)$")?;

    let visits = sc.range(0, lines, 1, 8).map(log_line).flat_map(move |line| {
        let fields = pattern.captures(&line)?;
        let time = DateTime::from_timestamp(fields[1].parse().ok()?, 0)?;
        let host = Url::parse(&fields[2]).ok()?.host_str()?.replace("EDITED", "");
        Some(Visit { host, hour: time.with_timezone(&zone).hour(), bytes: fields[3].parse().ok()? })
    });
    let totals = visits
        .map(|visit| (visit.host, (visit.hour, visit.bytes)))
        .join(&sc.parallelize(settings.owners, 1))
        .map(|(_, ((hour, bytes), owner))| ((owner, hour), (1_u64, bytes)))
        .reduce_by_key(|a, b| (a.0 + b.0, a.1 + b.1))
        .sort_by_key()
        .map(|((owner, hour), (visits, bytes))| Total { owner, hour, visits, bytes });
    totals.collect()?.iter().try_for_each(|total| sc.emit(total))
}
