//! Readers and writers, on the native host and real files.

mod csv;
mod dialects;
mod filter;
mod parquet;
mod save;
mod text;
mod types;

use std::fmt::Debug;

use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::prelude::*;

fn seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}

/// Makes these files the thread's data root, for as long as the folder is kept.
fn root(files: &[(&str, &[u8])]) -> (TempDir, Context) {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    crate::testing::set_data_root(&folder).unwrap();
    (folder, Context::new())
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, code: &str, text: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(text), "{}: {error}", error.code());
}

/// The types of a Parquet table's columns.
fn column_types(sc: &Context, path: &str) -> Vec<String> {
    let schema = sc.read(path).parquet_table().unwrap().schema;
    schema.columns().map(|(_, data_type)| data_type).collect()
}
