//! TPC-H query 12: late items by their mode of shipping and their order's priority.

use serde::Deserialize;
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Order {
    o_orderkey: i64,
    o_orderpriority: String,
}

#[derive(Deserialize)]
struct LineItem {
    l_orderkey: i64,
    l_shipmode: String,
    l_shipdate: Date,
    l_commitdate: Date,
    l_receiptdate: Date,
}

fn main() -> Result<()> {
    let (sc, [orders, lineitem]) = (Context::new(), everyday::paths()?);
    let year = "1994-01-01".parse::<Date>()?.."1995-01-01".parse()?;
    let late = sc
        .parquet::<LineItem>(&lineitem)
        .filter(move |item| {
            (item.l_shipmode == "MAIL" || item.l_shipmode == "SHIP")
                && item.l_shipdate < item.l_commitdate
                && item.l_commitdate < item.l_receiptdate
                && year.contains(&item.l_receiptdate)
        })
        .map(|item| (item.l_orderkey, item.l_shipmode));
    let mut counts = sc
        .parquet::<Order>(&orders)
        .map(|order| (order.o_orderkey, order.o_orderpriority))
        .join(&late)
        .map(|(_, (priority, mode))| {
            let is_high = priority == "1-URGENT" || priority == "2-HIGH";
            (mode, (u64::from(is_high), u64::from(!is_high)))
        })
        .reduce_by_key(|a, b| (a.0 + b.0, a.1 + b.1))
        .collect()?;
    counts.sort();
    counts.iter().try_for_each(|(mode, (high, low))| sc.emit(&(mode, high, low)))
}
