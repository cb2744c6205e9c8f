//! The operators, run natively as in a user's own tests.

mod edges;
mod failing_records;
mod keys;
mod model;
mod serde_types;
mod sharing;
mod untagged;

use proptest::test_runner::{Config, RngSeed};

fn seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[track_caller]
fn assert_fails<T>(outcome: wisk_sdk::Result<T>, code: &str, texts: &[&str]) {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(error.code(), code, "{error}");
    for text in texts {
        assert!(error.message().contains(text), "`{text}` is not in: {error}");
    }
}
