//! The ten commonest words of a text.

use std::cmp::Reverse;

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let path = std::env::args().nth(1).ok_or("usage: wordcount PATH")?;
    let counts = sc
        .text_file(&path)
        .flat_map_into(|line, out| out.extend(line.split_whitespace().map(Text::from)))
        .map(|word| (word, 1u64))
        .reduce_by_key(|a, b| a + b);
    for row in counts.take_ordered_by(10, |(word, count)| (Reverse(*count), word.clone()))? {
        sc.emit(&row)?;
    }
    Ok(())
}
