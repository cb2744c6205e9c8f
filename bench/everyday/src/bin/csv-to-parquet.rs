//! Converts a CSV file to Parquet.

use everyday::Order;
use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let (sc, [orders, output]) = (Context::new(), everyday::paths()?);
    sc.csv::<Order>(&orders).save(&output).parquet()?;
    Ok(())
}
