//! What the everyday jobs share.

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

/// The job's arguments.
pub fn paths<const N: usize>() -> Result<[String; N]> {
    let paths: Vec<String> = std::env::args().skip(1).collect();
    paths.try_into().map_err(|_| format!("this job takes {N} paths").into())
}

/// Every column of TPC-H's orders.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub o_orderkey: i64,
    pub o_custkey: i64,
    pub o_orderstatus: String,
    pub o_totalprice: f64,
    pub o_orderdate: Date,
    pub o_orderpriority: String,
    pub o_clerk: String,
    pub o_shippriority: i32,
    pub o_comment: String,
}
