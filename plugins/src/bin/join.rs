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

/// An id is text, but a spreadsheet may pad it, or write 12 as `12.0`, in one file and not the other.
fn plain(id: Text) -> Text {
    match id.as_bytes() {
        [b' ', ..] | [.., b' '] => plain(id.trim().into()),
        [digits @ .., b'.', b'0'] if digits.iter().all(u8::is_ascii_digit) => {
            id[..digits.len()].into()
        }
        _ => id,
    }
}

fn main() -> Result<()> {
    let [_, orders, customers] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: join ORDERS CUSTOMERS".into());
    };
    let sc = Context::new();
    let orders = sc.read(orders).min_partitions(PARTITIONS).csv::<Order>();
    let customers = sc.read(customers).min_partitions(PARTITIONS).csv::<Customer>();
    let mut totals = orders
        .map(|order| (plain(order.customer_id), order.cents))
        .join(&customers.map(|customer| (plain(customer.customer_id), customer.region)))
        .map(|(_, (cents, region))| (region, cents))
        .reduce_by_key(|a, b| a + b)
        .collect()?;
    totals.sort();
    totals.iter().try_for_each(|row| sc.emit(row))
}

#[test]
fn an_id_matches_however_a_spreadsheet_wrote_it() {
    let ids = ["12", "12.0", " 12.0 ", "v1.0", "012"].map(|id| plain(id.into()).to_string());
    assert_eq!(ids, ["12", "12", "12", "v1.0", "012"]);
}
