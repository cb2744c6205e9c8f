//! Uses each crate once in a task, and checks what it gives.

use std::io::{Read, Write};

use base64::Engine;
use itertools::Itertools;
use rayon::prelude::*;
use sha2::Digest;
use unicode_normalization::UnicodeNormalization;
use wisk_sdk::Context;

#[derive(Debug, PartialEq, serde::Deserialize)]
struct Item {
    id: u8,
}

fn main() -> wisk_sdk::Result<()> {
    let sc = Context::new();
    sc.range(0, 1, 1, 1).for_each(|_| use_each().unwrap())?;
    sc.emit("they all work")
}

fn use_each() -> anyhow::Result<()> {
    let item = Item { id: 7 };
    assert_eq!(
        csv::Reader::from_reader(&b"id\n7"[..]).deserialize::<Item>().next().unwrap()?,
        item
    );
    assert_eq!(quick_xml::de::from_str::<Item>("<item><id>7</id></item>")?, item);
    assert_eq!(serde_json::from_str::<Item>(r#"{"id": 7}"#)?, item);
    assert_eq!(toml::from_str::<Item>("id = 7")?, item);

    assert_eq!(regex::Regex::new(r"\p{Greek}+")?.find("a βγ").unwrap().as_str(), "βγ");
    assert_eq!(
        url::Url::parse("https://bücher.example/")?.host_str(),
        Some("xn--bcher-kva.example")
    );
    assert_eq!("e\u{301}".nfc().collect::<String>(), "é");

    let noon: chrono::DateTime<chrono::Utc> = "2026-07-01T12:00:00Z".parse()?;
    assert_eq!(
        noon.with_timezone(&chrono_tz::Europe::Berlin).to_string(),
        "2026-07-01 14:00:00 CEST"
    );
    let rfc_3339 = &time::format_description::well_known::Rfc3339;
    let parsed = time::OffsetDateTime::parse("2026-07-01T12:00:00Z", rfc_3339)?;
    assert_eq!(parsed.unix_timestamp(), noon.timestamp());

    let tenth: rust_decimal::Decimal = "0.1".parse()?;
    assert_eq!((tenth + tenth + tenth).to_string(), "0.3");
    assert_eq!(ndarray::arr2(&[[1.0, 2.0]]).dot(&ndarray::arr2(&[[3.0], [4.0]]))[[0, 0]], 11.0);
    assert_ne!(rand::random::<u128>(), rand::random::<u128>());
    assert_ne!(uuid::Uuid::new_v4(), uuid::Uuid::new_v4());

    assert_eq!(indexmap::IndexSet::from([2, 1]).iter().join(" "), "2 1");
    assert_eq!((1..=100).into_par_iter().sum::<u32>(), 5050);

    assert_eq!(base64::prelude::BASE64_STANDARD.encode("wisk"), "d2lzaw==");
    assert_eq!(sha2::Sha256::digest("")[..2], [0xe3, 0xb0]);
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(b"wisk")?;
    let mut text = String::new();
    flate2::read::GzDecoder::new(&encoder.finish()?[..]).read_to_string(&mut text)?;
    assert_eq!(text, "wisk");
    Ok(())
}
