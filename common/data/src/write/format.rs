//! The names of output formats, in manifests and in file extensions.

use wisk_abi::data::{Compression, Format, Save};

pub(super) fn format_name(format: &Format) -> &'static str {
    match format {
        Format::Text => "text",
        Format::JsonLines => "jsonl",
        Format::Csv { .. } => "csv",
        Format::Parquet { .. } => "parquet",
    }
}

pub(super) fn extension(save: &Save) -> String {
    let compression = match save.compression {
        Compression::Gzip => ".gz",
        Compression::Zstd => ".zst",
        _ => "",
    };
    match &save.format {
        Format::Text => compression.to_owned(),
        Format::Parquet { .. } => ".parquet".to_owned(),
        format => format!(".{}{compression}", format_name(format)),
    }
}
