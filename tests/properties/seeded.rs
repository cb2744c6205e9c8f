//! Runs each property on cases from a fixed seed. An argument picks properties by name.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use wisk_properties::{abi, attached, be_the_compiler_if_asked, paths, plans, readers, splits};

fn main() {
    be_the_compiler_if_asked();
    check("abi", abi, 3000, &["succeeded", "abi_misuse", "job_error"]);
    check("plans", plans, 1000, &["succeeded", "abi_misuse"]);
    check("attached", attached, 1000, &["succeeded", "read"]);
    check(
        "readers",
        readers,
        1500,
        &["read csv", "read jsonl", "read parquet", "bad_record", "bad_file"],
    );
    check("paths", paths, 300, &["succeeded", "invalid_path", "not_found"]);
    check("splits", splits, 300, &["succeeded", "record_limit", "bad_file"]);
}

/// Some case must end in each of the `expected` ways, or the cases have stopped reaching far.
fn check(
    name: &str,
    property: fn(&[u8]) -> arbitrary::Result<String>,
    cases: u32,
    expected: &[&str],
) {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    if !format!("properties::{name}").contains(&filter.unwrap_or_default()) {
        return;
    }
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut case, mut endings) = ([0; 2000], BTreeMap::new());
    for _ in 0..cases {
        random.fill_bytes(&mut case);
        *endings.entry(property(&case).unwrap()).or_insert(0) += 1;
    }
    println!("properties::{name}: {endings:?}");
    assert!(expected.iter().all(|ending| endings.contains_key(*ending)), "expected {expected:?}");
}
