//! Real data in and out, on disk and on a real MinIO.

mod api;
mod commit;
mod filters;
mod jobs;
mod limits;
mod partitions;
mod peers;
mod previews;
mod recovery;
mod s3;
mod tables;
mod values;

use std::process::Command;

use wisk_tests::*;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}
