//! TPC-H query 10: the twenty customers who returned the most in a quarter, with their details.

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Nation {
    n_nationkey: i64,
    n_name: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Customer {
    c_custkey: i64,
    c_name: String,
    c_address: String,
    c_nationkey: i64,
    c_phone: String,
    c_acctbal: f64,
    c_comment: String,
}

#[derive(Deserialize)]
struct Order {
    o_orderkey: i64,
    o_custkey: i64,
    o_orderdate: Date,
}

#[derive(Deserialize)]
struct LineItem {
    l_orderkey: i64,
    l_extendedprice: f64,
    l_discount: f64,
    l_returnflag: String,
}

fn main() -> Result<()> {
    let (sc, [nation, customer, orders, lineitem]) = (Context::new(), everyday::paths()?);
    let quarter = "1993-10-01".parse::<Date>()?.."1994-01-01".parse()?;
    let nations = sc.parquet::<Nation>(&nation).map(|nation| (nation.n_nationkey, nation.n_name));
    let customers = sc.parquet::<Customer>(&customer).key_by(|customer| customer.c_custkey);
    let orders = sc
        .parquet::<Order>(&orders)
        .filter(move |order| quarter.contains(&order.o_orderdate))
        .map(|order| (order.o_orderkey, order.o_custkey));
    let returns = sc
        .parquet::<LineItem>(&lineitem)
        .filter(|item| item.l_returnflag == "R")
        .map(|item| (item.l_orderkey, item.l_extendedprice * (1.0 - item.l_discount)))
        .join(&orders)
        .map(|(_, (revenue, customer))| (customer, revenue))
        .reduce_by_key(|a, b| a + b)
        .join(&customers)
        .map(|(_, (revenue, customer))| (customer.c_nationkey, (revenue, customer)))
        .join(&nations)
        .values();
    for ((revenue, customer), nation) in returns.top_by(20, |((revenue, _), _)| *revenue)? {
        let Customer { c_custkey, c_name, c_address, c_phone, c_acctbal, c_comment, .. } = customer;
        sc.emit(&(c_custkey, c_name, revenue, c_acctbal, nation, c_address, c_phone, c_comment))?;
    }
    Ok(())
}
