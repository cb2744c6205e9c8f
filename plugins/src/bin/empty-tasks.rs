//! Counts an empty RDD of N partitions, which measures what a task costs by itself.

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let partitions = std::env::args().nth(1).ok_or("usage: empty-tasks N")?.parse()?;
    sc.emit(&sc.parallelize(Vec::<u8>::new(), partitions).count()?)
}
