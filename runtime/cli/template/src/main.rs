//! Finds the ten commonest words of a text: the path in its first argument, or else a sample.

use std::cmp::Reverse;

use wisk_sdk::prelude::*;

const SAMPLE: &str = include_str!("../data/sample.txt");

fn main() -> Result<()> {
    let sc = Context::new();
    let lines = match std::env::args().nth(1) {
        Some(path) => sc.text_file(&path),
        None => sc.parallelize(SAMPLE.lines().map(Text::from), 2),
    };
    for row in commonest_words(&lines, 10)? {
        sc.emit(&row)?;
    }
    Ok(())
}

fn commonest_words(lines: &Rdd<Text>, limit: usize) -> Result<Vec<(Text, u64)>> {
    lines
        .flat_map_into(|line, out| {
            let line = line.to_lowercase();
            let words = line.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
            out.extend(words.map(Text::from));
        })
        .map(|word| (word, 1u64))
        .reduce_by_key(|a, b| a + b)
        .take_ordered_by(limit, |(word, count)| (Reverse(*count), word.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commonest_words_come_first_whatever_their_case() -> Result<()> {
        let lines = Context::new().text_file("data/sample.txt");
        let words = commonest_words(&lines, 2)?;
        assert_eq!(words, [(Text::from("the"), 13), (Text::from("in"), 5)]);
        Ok(())
    }
}
