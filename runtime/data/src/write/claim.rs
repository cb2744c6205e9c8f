//! A lease on an output's path, so that jobs commit to it one at a time.
//!
//! It is a small file that names its holder. The holder touches it while publishing; a waiter that
//! sees it unchanged for a while takes it over. So no clocks are compared.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::{AtPath, Result};
use crate::roots::STAGING;
use crate::store::Store;
use crate::{Meter, path};

const PREFIX: &str = ".claim-";
const EXPIRY: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

pub(super) struct Claim<'a> {
    store: &'a dyn Store,
    key: String,
    holder: &'a str,
}

impl<'a> Claim<'a> {
    pub fn new(store: &'a Arc<dyn Store>, target: &str, holder: &'a str) -> Self {
        let key =
            format!("{STAGING}/{PREFIX}{:032x}", xxhash_rust::xxh3::xxh3_128(target.as_bytes()));
        Self { store: &**store, key, holder }
    }

    /// Releases every claim of one holder.
    pub fn release_all(store: &'a dyn Store, holder: &'a str) -> io::Result<()> {
        let names = store.list(STAGING)?.into_iter().map(|(name, _)| name);
        names
            .filter(|name| name.starts_with(PREFIX))
            .try_for_each(|name| Self { store, key: path::join(STAGING, &name), holder }.release())
    }

    pub fn take(&self, meter: &dyn Meter, path: &str) -> Result<()> {
        let (mut seen, mut since) = (None, Instant::now());
        while !self.store.put(&self.key, self.holder.as_bytes(), false).at(path)?
            && !self.is_ours().at(path)?
        {
            let now = self.store.stat(&self.key).at(path)?;
            if now != seen {
                (seen, since) = (now, Instant::now());
            } else if since.elapsed() > EXPIRY {
                self.store.remove(std::slice::from_ref(&self.key)).at(path)?;
            }
            meter.check()?;
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    pub fn renew(&self) -> io::Result<()> {
        if self.is_ours()? {
            self.store.put(&self.key, self.holder.as_bytes(), true)?;
        }
        Ok(())
    }

    pub fn release(&self) -> io::Result<()> {
        if self.is_ours()? {
            self.store.remove(std::slice::from_ref(&self.key))?;
        }
        Ok(())
    }

    fn is_ours(&self) -> io::Result<bool> {
        let Some(stat) = self.store.stat(&self.key)? else { return Ok(false) };
        let mut holder = Vec::new();
        let read = self.store.read(&self.key, &stat.version, 0..stat.size.min(256));
        match read.and_then(|mut reader| reader.read_to_end(&mut holder)) {
            Err(error) if error.kind() == ErrorKind::StaleNetworkFileHandle => Ok(false),
            result => result.map(|_| holder == self.holder.as_bytes()),
        }
    }
}
