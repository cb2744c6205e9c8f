//! `sessionize LOGS NETWORKS OUT [DAY]`: web logs become sessions, as Parquet in a folder for each day.
//!
//! Logs are in the Common Log Format. Each line of NETWORKS is an address's first two bytes and its
//! country, as in `192.0 NZ`. With DAY, only that day's folder is made again.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

/// A longer pause, or midnight in UTC, starts a new session.
const PAUSE_MINUTES: i64 = 30;

#[derive(Serialize, Deserialize)]
struct Session {
    visitor: Text,
    country: Option<String>,
    start: Timestamp,
    end: Timestamp,
    hits: usize,
}

fn parse_hit(line: &str) -> Result<(Text, Timestamp)> {
    let (visitor, rest) = line.split_once(' ').ok_or("the line has no address")?;
    let time = rest.split(['[', ']']).nth(1).ok_or("the line has no [time]")?;
    Ok((visitor.into(), Timestamp::parse(time, "%d/%b/%Y:%T %z")?))
}

fn main() -> Result<()> {
    let [_, logs, networks, out, day @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: sessionize LOGS NETWORKS OUT [DAY]".into());
    };
    let only: Option<Date> = day.first().map(|day| day.parse()).transpose()?;
    let sc = Context::new();
    let countries: HashMap<String, String> = (sc.read_to_string(networks)?.lines())
        .filter_map(|line| line.split_once(' '))
        .map(|(network, country)| (network.to_owned(), country.to_owned()))
        .collect();

    let sessions = sc
        .read(logs)
        .try_map_lines(parse_hit)
        .filter(move |(_, time)| only.is_none_or(|day| day == time.date()))
        .map(|(visitor, time)| ((visitor, time.date()), time))
        .group_by_key()
        .flat_map_into(move |((visitor, _), mut times), sessions| {
            times.sort();
            let country = visitor.rsplitn(3, '.').last().and_then(|network| countries.get(network));
            for hits in times.chunk_by(|a, b| (**b - **a).num_seconds() <= 60 * PAUSE_MINUTES) {
                let (visitor, country) = (visitor.clone(), country.cloned());
                let (start, end) = (hits[0], hits[hits.len() - 1]);
                sessions.push(Session { visitor, country, start, end, hits: hits.len() });
            }
        });
    let by_day = sessions.save(out).partition_by("day", |session| session.start.date());
    sc.emit(&by_day.overwrite_partitions().parquet()?.records)
}
