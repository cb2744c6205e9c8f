//! `copy-table CONNECTION FROM TO`: replaces the rows of the table TO with those of FROM, whatever
//! their columns. TO must exist, and have each of FROM's columns.

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let [_, connection, from, to] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: copy-table CONNECTION FROM TO".into());
    };
    let sc = Context::new();
    let saved = sc.read_table(connection, from).copy_to(connection, to).replace()?;
    sc.emit(&saved)
}
