//! The record of a job's saves, which lets a new attempt skip those that have committed.

use serde::de::DeserializeOwned;
use serde_json::Value;
use wisk_abi::{Fault, FaultCode};

/// The record of one save in a job's [`SaveLedger`].
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SaveManifest {
    /// Numbers the job's saves from 0, across its attempts.
    pub ordinal: u32,
    pub path: String,
    pub format: String,
    pub records: u64,
    pub bytes: u64,
    /// The first 100 records.
    pub sample: Vec<Value>,
    /// Says where to look up whether the save committed: in the data root or in a database. A
    /// ledger stores it unchanged.
    #[serde(rename = "plan")]
    pub commit_reference: Value,
}

impl SaveManifest {
    /// The format of a save to a table, whose path is `CONNECTION/TABLE`.
    pub const TABLE_FORMAT: &str = "table";

    /// The [`SandboxIdentity::staging`](crate::SandboxIdentity::staging) of the attempt that made the save.
    pub fn staging(&self) -> Option<&str> {
        self.commit_reference["staging"].as_str()
    }

    /// Identifies one try at committing the save. Version 0.1.0 tried only once, and recorded no
    /// id.
    pub fn commit_id(&self) -> Option<&str> {
        self.commit_reference["commit"].as_str()
    }

    pub(crate) fn parse_commit_reference<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        T::deserialize(&self.commit_reference).map_err(|error| {
            let message = format!("the manifest of `{}` is damaged: {error}", self.path);
            Fault::new(FaultCode::Internal, message)
        })
    }
}

/// Remembers a job's saves across its attempts. The data root decides whether each commits.
pub trait SaveLedger: Send + Sync {
    /// What any attempt has recorded as the job's save number `ordinal`, and whether it is marked
    /// as published.
    fn recorded(&self, ordinal: u32) -> Result<Option<(SaveManifest, bool)>, Fault>;
    /// Records a save just before its commit. Fails if the attempt is over or a cancel is pending.
    fn record(&self, manifest: &SaveManifest) -> Result<(), Fault>;
    /// Marks the save as published, or else forgets it. Does nothing if the save is marked already,
    /// or is recorded with another [`SaveManifest::commit_id`].
    fn resolve(&self, manifest: &SaveManifest, is_published: bool) -> Result<(), Fault>;
    /// The [`SandboxIdentity::staging`](crate::SandboxIdentity::staging) of each earlier attempt. A resumed save may
    /// commit their files.
    fn earlier_staging(&self) -> Vec<String> {
        Vec::new()
    }
}
