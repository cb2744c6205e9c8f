//! TPC-H query 19: the revenue of three kinds of part, by a condition on both sides of a join.

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

#[derive(Clone, Serialize, Deserialize)]
struct Part {
    p_partkey: i64,
    p_brand: String,
    p_container: String,
    p_size: i32,
}

#[derive(Clone, Serialize, Deserialize)]
struct LineItem {
    l_partkey: i64,
    l_quantity: f64,
    l_extendedprice: f64,
    l_discount: f64,
    l_shipinstruct: String,
    l_shipmode: String,
}

fn is_wanted(item: &LineItem, part: &Part) -> bool {
    let (containers, quantities, largest) = match part.p_brand.as_str() {
        "Brand#12" => (["SM CASE", "SM BOX", "SM PACK", "SM PKG"], 1.0..=11.0, 5),
        "Brand#23" => (["MED BAG", "MED BOX", "MED PKG", "MED PACK"], 10.0..=20.0, 10),
        "Brand#34" => (["LG CASE", "LG BOX", "LG PACK", "LG PKG"], 20.0..=30.0, 15),
        _ => return false,
    };
    containers.contains(&part.p_container.as_str())
        && quantities.contains(&item.l_quantity)
        && (1..=largest).contains(&part.p_size)
}

fn main() -> Result<()> {
    let (sc, [part, lineitem]) = (Context::new(), everyday::paths()?);
    let revenue = sc
        .parquet::<LineItem>(&lineitem)
        .filter(|item| {
            (item.l_shipmode == "AIR" || item.l_shipmode == "AIR REG")
                && item.l_shipinstruct == "DELIVER IN PERSON"
        })
        .key_by(|item| item.l_partkey)
        .join(&sc.parquet::<Part>(&part).key_by(|part| part.p_partkey))
        .filter(|(_, (item, part))| is_wanted(item, part))
        .map(|(_, (item, _))| item.l_extendedprice * (1.0 - item.l_discount))
        .sum()?;
    sc.emit(&[revenue])
}
