//! The versions' files in HDFS, from where YARN copies them. Only their owner can read them.
//!
//! ```text
//! /user/USER/.wisk/NAME/N/…              the files of the service NAME-N
//! /user/USER/.wisk/NAME/N/.FINGERPRINT   empty
//! ```
//!
//! A folder appears whole before its service is made, and goes after the service does. So any
//! launcher finds all the services by listing the folders.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use hdfs_native::{Client, HdfsError, WriteOptions};
use wisk_data::hadoop::error_message;

use super::spec::ServiceSpec;

const UPLOAD_PREFIX: &str = "upload-";

pub(super) struct VersionFolders {
    hdfs: Client,
    folder: String,
    /// The name of the file that marks the current version.
    marker: String,
}

pub(super) struct Version {
    pub number: u64,
    pub is_current: bool,
}

impl VersionFolders {
    pub fn new(hdfs: Client, folder: String, spec: &ServiceSpec) -> Self {
        Self { hdfs, folder, marker: format!(".{}", spec.fingerprint()) }
    }

    pub fn folder(&self, number: u64) -> String {
        format!("{}/{number}", self.folder)
    }

    /// Oldest first. At most one is current.
    pub async fn list(&self) -> Result<Vec<Version>> {
        let names = self.names().await?;
        let mut numbers: Vec<u64> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        let mut versions: Vec<Version> = Vec::new();
        for number in numbers {
            let marker = format!("{}/{}", self.folder(number), self.marker);
            let matches = self.if_present(self.hdfs.get_file_info(&marker).await)?.is_some();
            let is_current = matches && !versions.iter().any(|version| version.is_current);
            versions.push(Version { number, is_current });
        }
        Ok(versions)
    }

    /// Fails if another launcher has taken the number meanwhile.
    pub async fn upload(&self, number: u64, spec: &ServiceSpec) -> Result<()> {
        for abandoned in self.names().await?.iter().filter(|name| name.starts_with(UPLOAD_PREFIX)) {
            self.remove_path(&format!("{}/{abandoned}", self.folder)).await?;
        }
        let scratch = format!("{}/{UPLOAD_PREFIX}{:016x}", self.folder, rand::random::<u64>());
        let upload = async {
            self.hdfs.mkdirs(&scratch, 0o700, true).await?;
            let options = WriteOptions::default().permission(0o600).create_parent(false);
            for (name, content) in spec.files.iter().chain([(&self.marker, &Bytes::new())]) {
                let mut file = self.hdfs.create(&format!("{scratch}/{name}"), &options).await?;
                file.write_bytes(content.clone()).await?;
                file.close().await?;
            }
            self.hdfs.rename(&scratch, &self.folder(number), false).await
        };
        upload.await.map_err(|error| self.explain(&error))
    }

    pub async fn remove(&self, number: u64) -> Result<()> {
        self.remove_path(&self.folder(number)).await
    }

    async fn remove_path(&self, path: &str) -> Result<()> {
        self.if_present(self.hdfs.delete(path, true).await).map(drop)
    }

    async fn names(&self) -> Result<Vec<String>> {
        let listing = self.if_present(self.hdfs.list_status(&self.folder, false).await)?;
        let paths = listing.into_iter().flatten().map(|status| status.path);
        Ok(paths.filter_map(|path| Some(path.rsplit_once('/')?.1.to_owned())).collect())
    }

    fn if_present<T>(&self, result: Result<T, HdfsError>) -> Result<Option<T>> {
        match result {
            Err(HdfsError::FileNotFound(_)) => Ok(None),
            result => result.map(Some).map_err(|error| self.explain(&error)),
        }
    }

    fn explain(&self, error: &HdfsError) -> anyhow::Error {
        anyhow!(
            "cannot keep the workers' files in {} of HDFS: {}",
            self.folder,
            error_message(error)
        )
    }
}
