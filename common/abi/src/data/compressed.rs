//! How an input file is compressed.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputCompression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Brotli,
}

impl InputCompression {
    /// The compression that a file's extension names.
    pub fn from_path(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            "bz2" => Self::Bzip2,
            "xz" => Self::Xz,
            "br" => Self::Brotli,
            _ => return None,
        })
    }

    /// The compression whose signature is in a file's first ten bytes. Brotli has no signature.
    pub fn from_signature(head: &[u8]) -> Option<Self> {
        Some(match head {
            [0x1f, 0x8b, 0x08, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [b'B', b'Z', b'h', _, block @ ..] if block.starts_with(b"1AY&SY") => Self::Bzip2,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            _ => return None,
        })
    }
}
