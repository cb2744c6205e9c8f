//! The ten nodes of a graph with the highest PageRank. Each line is a link: `src dst`.

use std::cmp::Reverse;

use wisk_sdk::prelude::*;

const ROUNDS: usize = 10;

fn link(line: &Text) -> Result<Option<(u64, u64)>> {
    let mut nodes = line.split_whitespace();
    match (nodes.next(), nodes.next(), nodes.next()) {
        (None, ..) => Ok(None),
        (Some(source), Some(target), None) => Ok(Some((source.parse()?, target.parse()?))),
        _ => Err(format!("`{line}` is not of the form `src dst`").into()),
    }
}

fn main() -> Result<()> {
    let sc = Context::new();
    let path = std::env::args().nth(1).ok_or("usage: pagerank PATH")?;
    let links = sc.text_file(&path).try_flat_map(|line| link(&line)).group_by_key().cache();

    // The ranks keep the links' partitioner, so the join shuffles neither.
    let mut ranks = links.map_values(|_| 1.0);
    for _ in 0..ROUNDS {
        ranks = links
            .join(&ranks)
            .flat_map_into(|(_, (targets, rank)), out| {
                let share = rank / targets.len() as f64;
                out.extend(targets.iter().map(|&target| (target, share)));
            })
            .reduce_by_key(|a, b| a + b)
            .map_values(|received| 0.15 + 0.85 * received);
    }
    ranks.top_by(10, |&(node, rank)| (rank, Reverse(node)))?.iter().try_for_each(|row| sc.emit(row))
}
