//! Requests about users' files.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataRequest {}

/// The codes of faults about files.
pub mod code {}
