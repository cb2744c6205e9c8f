//! TPC-H query 14: the share of a month's revenue that came from promotions.

use serde::Deserialize;
use wisk_sdk::prelude::*;

#[derive(Deserialize)]
struct Part {
    p_partkey: i64,
    p_type: String,
}

#[derive(Deserialize)]
struct LineItem {
    l_partkey: i64,
    l_extendedprice: f64,
    l_discount: f64,
    l_shipdate: Date,
}

fn main() -> Result<()> {
    let (sc, [part, lineitem]) = (Context::new(), everyday::paths()?);
    let month = "1995-09-01".parse::<Date>()?.."1995-10-01".parse()?;
    let parts = sc.parquet::<Part>(&part).map(|part| (part.p_partkey, part.p_type));
    let (promoted, total) = sc
        .parquet::<LineItem>(&lineitem)
        .filter(move |item| month.contains(&item.l_shipdate))
        .map(|item| (item.l_partkey, item.l_extendedprice * (1.0 - item.l_discount)))
        .join(&parts)
        .map(|(_, (revenue, kind))| {
            (if kind.starts_with("PROMO") { revenue } else { 0.0 }, revenue)
        })
        .reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    sc.emit(&[100.0 * promoted / total])
}
