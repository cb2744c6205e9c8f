//! The record type for inputs of any schema.

/// A record whose columns are not known in advance, in the file's order.
pub type Row = serde_json::Map<String, serde_json::Value>;
