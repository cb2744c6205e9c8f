//! Saving: tasks stage files, the driver commits a manifest, and anyone may publish it.

mod claim;
mod csv;
mod encoder;
mod part;
mod plan;
mod publish;
mod sample;

use std::sync::Arc;

use wisk_abi::Fault;
use wisk_abi::data::{Compression, Format, MAX_COLUMNS, Save, SaveMode, Saved, StagedFile, code};

use self::claim::Claim;
use crate::error::{AtPath, Result, misuse};
use crate::memory::Reservation;
use crate::roots::{Place, STAGING};
use crate::store::Kind;
use crate::{Caller, Ledger, Manifest, Roots, Sink, path};

#[cfg(feature = "parquet")]
pub(crate) use encoder::{Encoder, Output};

const MAX_PARTITION_KEYS: usize = 16;

/// One sandbox's part in its job's saves.
#[derive(Default)]
pub(crate) struct Saves {
    /// How many outputs the job is known to have committed. `None` until the ledger is asked.
    committed: Option<u32>,
    /// Those of them that this attempt has not come to yet.
    unclaimed: Vec<Manifest>,
    /// Numbers this sandbox's sinks.
    sinks: u32,
}

fn format_name(format: &Format) -> &'static str {
    match format {
        Format::Text => "text",
        Format::JsonLines => "jsonl",
        Format::Csv { .. } => "csv",
        Format::Parquet { .. } => "parquet",
    }
}

/// The key of an attempt's staging folder.
fn staging_folder(staging: &str) -> Result<String> {
    if !path::is_plain_name(staging) {
        return Err(Fault::new(wisk_abi::code::INTERNAL, format!("{staging:?} names no attempt")));
    }
    Ok(path::join(STAGING, staging))
}

fn ledger(caller: &Caller) -> Result<&Arc<dyn Ledger>> {
    caller.ledger.as_ref().ok_or_else(|| misuse("only the driver can save an output"))
}

/// Checks all that can be known without looking at the target.
fn target(roots: &Roots, save: &Save) -> Result<Place> {
    let columns = match &save.format {
        Format::Text | Format::JsonLines => 1,
        Format::Csv { columns, .. } => columns.len(),
        #[cfg(feature = "parquet")]
        Format::Parquet { columns } => crate::parquet::check_columns(columns)?,
        #[cfg(not(feature = "parquet"))]
        Format::Parquet { .. } => return Err(crate::error::needs_feature("parquet")),
    };
    let keys = &save.partition_by;
    let is_bad_key = |(index, key): (usize, &String)| {
        key.is_empty() || key.starts_with('.') || keys[..index].contains(key)
    };
    let reason = if columns > MAX_COLUMNS {
        format!("it has {columns} columns, and the limit is {MAX_COLUMNS}")
    } else if keys.len() > MAX_PARTITION_KEYS || keys.iter().enumerate().any(is_bad_key) {
        format!(
            "it takes at most {MAX_PARTITION_KEYS} keys, distinct and neither empty nor starting with a dot"
        )
    } else if save.compression == Compression::Snappy
        && !matches!(save.format, Format::Parquet { .. })
    {
        "only Parquet is compressed with Snappy; use gzip or zstd".to_owned()
    } else if save.mode == SaveMode::OverwritePartitions && keys.is_empty() {
        "overwriting partitions needs `partition_by`".to_owned()
    } else {
        return roots.writable_place(&save.path);
    };
    Err(Fault::new(code::INVALID_OPTION, format!("`{}` cannot be saved: {reason}", save.path)))
}

/// Checks that the mode allows what is at the target now, and returns the key of the nearest folder.
fn check_target(target: &Place, mode: SaveMode) -> Result<&str> {
    match (target.stat()?.map(|stat| stat.kind), mode) {
        (Some(_), SaveMode::ErrorIfExists) => {
            let message = format!(
                "`{}` exists already; remove it, or save with `overwrite()` or `append()`",
                target.path
            );
            Err(Fault::new(code::OUTPUT_EXISTS, message))
        }
        (Some(Kind::Folder), _) => Ok(&target.key),
        (None, _) | (Some(_), SaveMode::Overwrite) => target.existing_parent(),
        (Some(_), _) => {
            let message = format!("`{}` is a file, so nothing can be saved into it", target.path);
            Err(Fault::new(code::PATH_CONFLICT, message))
        }
    }
}

impl Saves {
    /// Before a driver first looks at any file, completes what its job committed before a crash.
    pub fn finish_earlier_attempts(&mut self, roots: &Roots, caller: &Caller) -> Result<()> {
        match &caller.ledger {
            Some(ledger) if self.committed.is_none() => self.catch_up(roots, &**ledger).map(drop),
            _ => Ok(()),
        }
    }

    /// Publishes the commits that this sandbox does not know of, and returns the next ordinal.
    fn catch_up(&mut self, roots: &Roots, ledger: &dyn Ledger) -> Result<u32> {
        let mut next = self.committed.unwrap_or(0);
        while let Some(manifest) = ledger.committed(next)? {
            roots.publish(&manifest)?;
            ledger.mark_published(next)?;
            self.unclaimed.push(Manifest { sample: Vec::new(), plan: ().into(), ..manifest });
            next += 1;
            self.committed = Some(next);
        }
        self.committed = Some(next);
        Ok(next)
    }

    pub fn begin(&mut self, roots: &Roots, caller: &Caller, save: &Save) -> Result<Option<Saved>> {
        let (ledger, target) = (ledger(caller)?, target(roots, save)?);
        // A commit of this very attempt may have landed although its answer was lost.
        self.catch_up(roots, &**ledger)?;
        // By path, not by position: a job may skip a save on seeing that its output exists.
        let is_same = |earlier: &Manifest| {
            earlier.path == target.path && earlier.format == format_name(&save.format)
        };
        if let Some(index) = self.unclaimed.iter().position(is_same) {
            let Manifest { records, bytes, .. } = self.unclaimed.remove(index);
            return Ok(Some(Saved { records, bytes }));
        }
        // Publishing must not fail for good, so find out now whether files can be moved there.
        let nearest = check_target(&target, save.mode)?;
        let probe = format!("{}/probe", staging_folder(&caller.staging)?);
        // One name for all, so that the next save removes what a crash left.
        let moved = path::join(nearest, ".wisk-probe");
        let store = &target.root.store;
        store.put(&probe, b"", true).at(&target.path)?;
        store.rename(&[(probe, moved.clone())]).at(&target.path)?;
        store.remove(&[moved]).at(&target.path)?;
        Ok(None)
    }

    pub fn write_part(
        &mut self,
        roots: &Roots,
        caller: &Caller,
        save: Save,
    ) -> Result<Box<dyn Sink>> {
        let target = target(roots, &save)?;
        self.sinks = self.sinks.checked_add(1).ok_or_else(|| misuse("too many outputs"))?;
        let prefix =
            format!("{}/{}-{}", staging_folder(&caller.staging)?, caller.sandbox, self.sinks);
        Ok(Box::new(part::PartSink::new(save, target, prefix, &caller.meter, roots.durable)?))
    }

    pub fn commit(
        &mut self,
        roots: &Roots,
        caller: &Caller,
        save: &Save,
        body: &[u8],
    ) -> Result<Saved> {
        let (ledger, target) = (ledger(caller)?, target(roots, save)?);
        // The list, the plan and the plan as JSON.
        let _memory = Reservation::new(&caller.meter, 32 * body.len() as u64)?;
        let parts: Vec<Vec<StagedFile>> = serde_json::from_slice(body).map_err(misuse)?;
        let ordinal = self.catch_up(roots, &**ledger)?;

        // Held until the output is published, so that two jobs cannot both find the target free.
        let claim = Claim::new(&target.root.store, &target.key, &caller.staging);
        claim.take(&*caller.meter, &target.path)?;
        let prepared = check_target(&target, save.mode)
            .and_then(|_| plan::prepare(caller, save, &target, ordinal, parts, roots.durable));
        let manifest = prepared.inspect_err(|_| drop(claim.release()))?;
        // If this fails it may still have landed, so the claim and the files stay until the
        // attempt's staging is discarded.
        ledger.commit(&manifest)?;
        roots.publish(&manifest)?;
        ledger.mark_published(ordinal)?;
        self.committed = Some(ordinal + 1);
        Ok(Saved { records: manifest.records, bytes: manifest.bytes })
    }
}
