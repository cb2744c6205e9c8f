//! wisk's own readers of CSV, JSON Lines and Parquet, on damaged files.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use arbitrary::{Result, Unstructured};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wisk_abi::FaultCode;
use wisk_sdk::prelude::{Context, Date, Timestamp};
use wisk_sdk::testing::set_data_root;

use crate::files::folder;
use crate::requests::{bytes, list, one_in};

const CSV: &str = "id,name,day,at,price,tags\n1,\"a, \"\"b\"\"\",2026-03-01,2026-03-01T10:00:00Z,1.5,\n\
    -2,é,2026-12-31,2026-12-31 23:59:59.5+01:00,,\r\n";
const JSON_LINES: &str = r#"{"id":1,"name":"a\u00e9\n","day":"2026-03-01","at":"2026-03-01T10:00:00Z","price":1.5e3,"tags":["x",null]}
{"id":-2,"name":"","day":"2026-12-31","at":"2026-12-31T23:59:59.5+01:00","price":null,"more":{"a":[{}]}}
"#;

#[derive(Clone, Serialize, Deserialize)]
struct Sale {
    id: i64,
    name: String,
    day: Date,
    at: Timestamp,
    price: Option<f64>,
    tags: Option<Vec<Option<String>>>,
}

/// A format, and a sound file of it.
type Sample = (&'static str, Vec<u8>);

/// With the data root.
static SAMPLES: LazyLock<(PathBuf, [Sample; 3])> = LazyLock::new(|| {
    let root = folder("readers");
    set_data_root(&root).unwrap();
    fs::write(root.join("sound.jsonl"), JSON_LINES.repeat(20)).unwrap();
    let sales = Context::new().json_lines::<Sale>("sound.jsonl").coalesce(1);
    sales.save("sound").compression(wisk_abi::data::Compression::None).parquet().unwrap();
    let mut parts = fs::read_dir(root.join("sound")).unwrap().map(|entry| entry.unwrap().path());
    let part = parts.find(|path| path.extension().is_some_and(|end| end == "parquet")).unwrap();
    let parquet = fs::read(part).unwrap();
    (root, [("csv", CSV.into()), ("jsonl", JSON_LINES.into()), ("parquet", parquet)])
});

/// A damaged file gives rows or a named error, and the same rows however it is split. Says which.
pub fn readers(case: &[u8]) -> Result<String> {
    let (u, (root, samples)) = (&mut Unstructured::new(case), &*SAMPLES);
    let (format, sound) = u.choose(samples)?;
    let (is_typed, mut content) = (u.arbitrary()?, sound.clone());
    list(u, 4, |u| {
        let (start, noise) = (u.int_in_range(0..=content.len())?, bytes(u)?);
        let noise = if one_in(u, 2)? { &noise } else { &noise[..noise.len().min(1)] };
        // Parquet finds its parts by their offsets, so little is reached once they have moved.
        let removed = if *format != "parquet" && one_in(u, 2)? {
            u.int_in_range(0..=8)?
        } else {
            noise.len()
        };
        content.splice(start..content.len().min(start + removed), noise.iter().copied());
        Ok(())
    })?;
    let name = format!("damaged.{format}");
    fs::write(root.join(&name), content).unwrap();

    let read = if is_typed { read::<Sale> } else { read::<Value> };
    let [whole, split] = [1, 3].map(|partitions| read(format, &name, partitions));
    assert_eq!(whole.as_ref().ok(), split.as_ref().ok());
    let ending = whole.map_or_else(|error| error.code().to_owned(), |_| format!("read {format}"));
    assert!(![FaultCode::Internal, FaultCode::Panic].contains(&ending.as_str().into()));
    Ok(ending)
}

/// Each row as JSON.
fn read<T: DeserializeOwned + Serialize + 'static>(
    format: &str,
    name: &str,
    partitions: usize,
) -> wisk_sdk::Result<Vec<String>> {
    let reader = Context::new().read(name).min_partitions(partitions);
    let rows = match format {
        "csv" => reader.csv::<T>(),
        "jsonl" => reader.json_lines(),
        _ => reader.parquet(),
    };
    rows.map(|row| serde_json::to_string(&row).unwrap_or_default()).collect()
}
