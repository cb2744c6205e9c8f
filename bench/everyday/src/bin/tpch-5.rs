//! TPC-H query 5: a year's revenue from local suppliers, for each nation of Asia. It joins six tables.

use serde::Deserialize;
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Region {
    r_regionkey: i64,
    r_name: String,
}

#[derive(Deserialize)]
struct Nation {
    n_nationkey: i64,
    n_name: String,
    n_regionkey: i64,
}

#[derive(Deserialize)]
struct Customer {
    c_custkey: i64,
    c_nationkey: i64,
}

#[derive(Deserialize)]
struct Supplier {
    s_suppkey: i64,
    s_nationkey: i64,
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
    l_suppkey: i64,
    l_extendedprice: f64,
    l_discount: f64,
}

fn main() -> Result<()> {
    let sc = Context::new();
    let [region, nation, customer, supplier, orders, lineitem] = everyday::paths()?;
    let year = "1994-01-01".parse::<Date>()?.."1995-01-01".parse()?;
    let asia = sc
        .parquet::<Region>(&region)
        .filter(|region| region.r_name == "ASIA")
        .map(|region| (region.r_regionkey, ()));
    let nations = sc
        .parquet::<Nation>(&nation)
        .map(|nation| (nation.n_regionkey, (nation.n_nationkey, nation.n_name)))
        .join(&asia)
        .map(|(_, (nation, ()))| nation);
    let customers = sc
        .parquet::<Customer>(&customer)
        .map(|customer| (customer.c_nationkey, customer.c_custkey))
        .join(&nations)
        .map(|(nation, (customer, name))| (customer, (nation, name)));
    let orders = sc
        .parquet::<Order>(&orders)
        .filter(move |order| year.contains(&order.o_orderdate))
        .map(|order| (order.o_custkey, order.o_orderkey))
        .join(&customers)
        .map(|(_, order)| order);
    let suppliers = sc
        .parquet::<Supplier>(&supplier)
        .map(|supplier| ((supplier.s_suppkey, supplier.s_nationkey), ()));
    let revenues = sc
        .parquet::<LineItem>(&lineitem)
        .map(|item| {
            (item.l_orderkey, (item.l_suppkey, item.l_extendedprice * (1.0 - item.l_discount)))
        })
        .join(&orders)
        .map(|(_, ((supplier, revenue), (nation, name)))| ((supplier, nation), (name, revenue)))
        .join(&suppliers)
        .map(|(_, (sale, ()))| sale)
        .reduce_by_key(|a, b| a + b);
    revenues.top_by(25, |&(_, revenue)| revenue)?.iter().try_for_each(|row| sc.emit(row))
}
