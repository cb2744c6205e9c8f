//! How records become frames.
//!
//! Every value starts with a tag, so the format describes itself, as `serde_json::Value`, `flatten`,
//! untagged enums and `skip_serializing_if` need. It is still quick: numbers have fixed widths, a
//! typed read is one comparison and one load, and a frame spells each field's or variant's name once.

mod decode;
mod discriminant;
mod encode;
mod error;
mod numbers;
mod tag;

pub(crate) use decode::{decode, is_derived};
pub(crate) use encode::FrameEncoder;
