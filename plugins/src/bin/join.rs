//! `join ORDERS CUSTOMERS`: the cents ordered in each region, from two CSV files.

use serde::Deserialize;
use wisk_sdk::prelude::*;

const PARTITIONS: usize = 8;

#[derive(Deserialize)]
struct Order {
    customer_id: Text,
    cents: i64,
}

#[derive(Deserialize)]
struct Customer {
    customer_id: Text,
    region: Text,
}

fn main() -> Result<()> {
    let [_, orders, customers] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: join ORDERS CUSTOMERS".into());
    };
    let sc = Context::new();
    let orders = sc.read(orders).min_partitions(PARTITIONS).csv::<Order>();
    let customers = sc.read(customers).min_partitions(PARTITIONS).csv::<Customer>();
    let mut totals = orders
        .map(|order| (order.customer_id, order.cents))
        .join(&customers.map(|customer| (customer.customer_id, customer.region)))
        .map(|(_, (cents, region))| (region, cents))
        .reduce_by_key(|a, b| a + b)
        .collect()?;
    totals.sort();
    totals.iter().try_for_each(|row| sc.emit(row))
}
