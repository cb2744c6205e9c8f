//! Groups JSON Lines by two strings, and gives the twenty groups with the highest totals.

use serde::Deserialize;
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Order {
    o_clerk: String,
    o_orderpriority: String,
    o_totalprice: f64,
}

fn main() -> Result<()> {
    let (sc, [orders]) = (Context::new(), everyday::paths()?);
    let groups = sc
        .json_lines::<Order>(&orders)
        .map(|order| ((order.o_clerk, order.o_orderpriority), (order.o_totalprice, 1u64)))
        .reduce_by_key(|a, b| (a.0 + b.0, a.1 + b.1));
    for ((clerk, priority), (total, count)) in groups.top_by(20, |(_, (total, _))| *total)? {
        sc.emit(&(clerk, priority, total, count))?;
    }
    Ok(())
}
