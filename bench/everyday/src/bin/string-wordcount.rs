//! The ten commonest words, with a `String` for each word.

use std::cmp::Reverse;

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let (sc, [words]) = (Context::new(), everyday::paths()?);
    let counts = sc
        .text_file(&words)
        .flat_map(|line| line.split_whitespace().map(String::from).collect::<Vec<_>>())
        .map(|word| (word, 1u64))
        .reduce_by_key(|a, b| a + b);
    for row in counts.take_ordered_by(10, |(word, count)| (Reverse(*count), word.clone()))? {
        sc.emit(&row)?;
    }
    Ok(())
}
