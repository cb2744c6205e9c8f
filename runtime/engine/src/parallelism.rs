//! The job option that sets the default number of partitions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The largest number that a signed 32-bit column holds.
const MAX_PARTITIONS: u32 = i32::MAX.cast_unsigned();

/// In JSON, a number or `"auto"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parallelism {
    /// As many partitions as the job has slots to run on when it first starts.
    Auto,
    Partitions(u32),
}

impl Parallelism {
    /// The number, unless it is left to the cluster.
    pub fn partitions(self) -> Option<u32> {
        match self {
            Self::Auto => None,
            Self::Partitions(count) => Some(count),
        }
    }
}

impl FromStr for Parallelism {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(count @ 1..=MAX_PARTITIONS) => Ok(Self::Partitions(count)),
            _ if text == "auto" => Ok(Self::Auto),
            _ => {
                Err(format!("`parallelism` must be `auto` or a number from 1 to {MAX_PARTITIONS}"))
            }
        }
    }
}

impl fmt::Display for Parallelism {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => formatter.write_str("auto"),
            Self::Partitions(count) => count.fmt(formatter),
        }
    }
}

impl Serialize for Parallelism {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Auto => serializer.serialize_str("auto"),
            Self::Partitions(count) => serializer.serialize_u32(count),
        }
    }
}

impl<'de> Deserialize<'de> for Parallelism {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Deserialize::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}
