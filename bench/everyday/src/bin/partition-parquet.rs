//! Copies a Parquet table into `key=value` folders.

use everyday::Order;
use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let (sc, [orders, output]) = (Context::new(), everyday::paths()?);
    sc.parquet::<Order>(&orders)
        .save(&output)
        .partition_by("o_orderpriority", |order| order.o_orderpriority.clone())
        .parquet()?;
    Ok(())
}
