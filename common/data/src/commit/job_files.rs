//! Files that wisk itself keeps for one job, such as its journal. They lie in a staging folder,
//! which no tenant can reach and which [`Roots::discard_staged`] removes.

use std::io::{self, Read, Write};

use super::staging_folder;
use crate::{Roots, path};

fn key(staging: &str, name: &str) -> io::Result<String> {
    Ok(path::join(&staging_folder(staging).map_err(io::Error::other)?, name))
}

impl Roots {
    /// The file appears whole, and only if `fill` succeeds.
    pub fn write_job_file(
        &self,
        staging: &str,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let key = key(staging, name)?;
        let mut file = self.all[0].store.create(&key, &format!("{key}.partial"))?;
        fill(&mut file)?;
        file.finish(true)
    }

    pub fn open_job_file(&self, staging: &str, name: &str) -> io::Result<Box<dyn Read + Send>> {
        let (store, key) = (&self.all[0].store, key(staging, name)?);
        let missing = || io::Error::new(io::ErrorKind::NotFound, format!("`{key}` is missing"));
        let stat = store.stat(&key)?.ok_or_else(missing)?;
        store.read(&key, &stat.version, 0..stat.size)
    }

    pub fn delete_job_file(&self, staging: &str, name: &str) -> io::Result<()> {
        self.all[0].store.delete(&[key(staging, name)?])
    }
}
