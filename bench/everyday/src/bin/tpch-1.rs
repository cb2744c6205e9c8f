//! TPC-H query 1: sums and averages by two strings.

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct LineItem {
    l_quantity: f64,
    l_extendedprice: f64,
    l_discount: f64,
    l_tax: f64,
    l_returnflag: String,
    l_linestatus: String,
    l_shipdate: Date,
}

#[derive(Serialize, Deserialize)]
struct Totals {
    quantity: f64,
    price: f64,
    discounted: f64,
    charge: f64,
    discount: f64,
    count: u64,
}

fn main() -> Result<()> {
    let (sc, [lineitem]) = (Context::new(), everyday::paths()?);
    let last_day: Date = "1998-09-02".parse()?;
    let groups = sc
        .parquet::<LineItem>(&lineitem)
        .filter(move |item| item.l_shipdate <= last_day)
        .map(|item| {
            let discounted = item.l_extendedprice * (1.0 - item.l_discount);
            let totals = Totals {
                quantity: item.l_quantity,
                price: item.l_extendedprice,
                discounted,
                charge: discounted * (1.0 + item.l_tax),
                discount: item.l_discount,
                count: 1,
            };
            ((item.l_returnflag, item.l_linestatus), totals)
        })
        .reduce_by_key(|a, b| Totals {
            quantity: a.quantity + b.quantity,
            price: a.price + b.price,
            discounted: a.discounted + b.discounted,
            charge: a.charge + b.charge,
            discount: a.discount + b.discount,
            count: a.count + b.count,
        });
    let mut groups = groups.collect()?;
    groups.sort_by(|a, b| a.0.cmp(&b.0));
    for ((flag, status), totals) in groups {
        let Totals { quantity, price, discounted, charge, discount, count } = totals;
        let [a, b, c] = [quantity, price, discount].map(|sum| sum / count as f64);
        sc.emit(&(flag, status, quantity, price, discounted, charge, a, b, c, count))?;
    }
    Ok(())
}
