//! TPC-H query 13: how many customers have each number of orders, through an outer join.

use serde::Deserialize;
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Customer {
    c_custkey: i64,
}

#[derive(Deserialize)]
struct Order {
    o_custkey: i64,
    o_comment: String,
}

fn has_special_requests(comment: &str) -> bool {
    comment.split_once("special").is_some_and(|(_, rest)| rest.contains("requests"))
}

fn main() -> Result<()> {
    let (sc, [customer, orders]) = (Context::new(), everyday::paths()?);
    let order_counts = sc
        .parquet::<Order>(&orders)
        .filter(|order| !has_special_requests(&order.o_comment))
        .map(|order| (order.o_custkey, 1u64))
        .reduce_by_key(|a, b| a + b);
    let mut distribution = sc
        .parquet::<Customer>(&customer)
        .map(|customer| (customer.c_custkey, ()))
        .left_outer_join(&order_counts)
        .map(|(_, ((), orders))| (orders.unwrap_or(0), 1u64))
        .reduce_by_key(|a, b| a + b)
        .collect()?;
    distribution.sort_by_key(|&(orders, customers)| (customers, orders));
    distribution.iter().rev().try_for_each(|row| sc.emit(row))
}
