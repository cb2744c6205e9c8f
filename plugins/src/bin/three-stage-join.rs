//! A join whose plan has three stages, of which the first two can run at once.

use wisk_sdk::prelude::*;

fn main() -> Result<()> {
    let sc = Context::new();
    let pairs = |pairs: &[(u32, &str)], partitions| {
        sc.parallelize(pairs.iter().map(|&(key, text)| (key, text.to_owned())), partitions)
    };
    let letters =
        pairs(&[(1, "a"), (2, "b"), (3, "c"), (4, "a"), (5, "h"), (3, "g"), (2, "l"), (1, "x")], 3);
    let doubled = pairs(&[(1, "A"), (2, "B"), (3, "C"), (4, "L")], 2)
        .map(|(key, text)| (key, text.repeat(2)));
    let single = pairs(&[(3, "G"), (5, "A"), (3, "Z"), (4, "A")], 2);

    let joined = letters.partition_by(2).join(&doubled.union(&single)).values();
    joined.collect()?.iter().try_for_each(|row| sc.emit(row))
}
