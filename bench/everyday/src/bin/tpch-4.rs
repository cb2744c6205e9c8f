//! TPC-H query 4: a quarter's orders that have a late item, counted by priority.

use serde::Deserialize;
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Order {
    o_orderkey: i64,
    o_orderdate: Date,
    o_orderpriority: String,
}

#[derive(Deserialize)]
struct LineItem {
    l_orderkey: i64,
    l_commitdate: Date,
    l_receiptdate: Date,
}

fn main() -> Result<()> {
    let (sc, [orders, lineitem]) = (Context::new(), everyday::paths()?);
    let quarter = "1993-07-01".parse::<Date>()?.."1993-10-01".parse()?;
    let orders = sc
        .parquet::<Order>(&orders)
        .filter(move |order| quarter.contains(&order.o_orderdate))
        .map(|order| (order.o_orderkey, order.o_orderpriority));
    let mut counts = sc
        .parquet::<LineItem>(&lineitem)
        .filter(|item| item.l_commitdate < item.l_receiptdate)
        .map(|item| (item.l_orderkey, 1u64))
        .reduce_by_key(|a, b| a + b)
        .join(&orders)
        .map(|(_, (_, priority))| (priority, 1u64))
        .reduce_by_key(|a, b| a + b)
        .collect()?;
    counts.sort();
    counts.iter().try_for_each(|row| sc.emit(row))
}
