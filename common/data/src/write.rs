//! Saving: tasks stage files, and the driver has its ledger record them and then commits them.

mod csv;
mod encoder;
mod names;
mod part;
mod partitions;
pub(crate) mod sample;
mod schema;
mod staged;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::sync::Arc;

use serde::Deserialize;
use wisk_abi::data::{Compression, Format, MAX_COLUMNS, Save, SaveMode, Saved, StagedFile};
use wisk_abi::{Fault, FaultCode};

use self::part::PartSink;
use self::partitions::Partitioning;
use self::staged::StagedOutput;
use crate::access::to_json;
use crate::commit::{
    CommitReference, LockRequest, Outcome, PathLock, Plan, finish_commits_at, staging_folder,
};
use crate::error::{AtPath, Result, misuse};
use crate::memory::Reservation;
use crate::roots::Place;
use crate::store::{Backend, Kind, if_present};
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
    unclaimed: Vec<(Manifest, SaveMode)>,
    /// Those that went to tables, by their path and number.
    committed_to_tables: HashMap<(String, u64), Saved>,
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
        Partitioning::new(save)?;
        return roots.writable_place(&save.path);
    };
    Err(Fault::new(FaultCode::InvalidOption, format!("`{}` cannot be saved: {reason}", save.path)))
}

/// Checks that the mode allows what is at the target now, and returns the key of the nearest folder.
fn check_target(target: &Place, mode: SaveMode) -> Result<&str> {
    match (target.stat()?.map(|stat| stat.kind), mode) {
        (Some(_), SaveMode::ErrorIfExists) => {
            let message = format!(
                "`{}` exists already; remove it, or save with `overwrite()` or `append()`",
                target.path
            );
            Err(Fault::new(FaultCode::OutputExists, message))
        }
        (Some(Kind::Folder), _) => Ok(&target.key),
        (None, _) | (Some(_), SaveMode::Overwrite) => target.existing_parent(),
        (Some(_), _) => {
            let message = format!("`{}` is a file, so nothing can be saved into it", target.path);
            Err(Fault::new(FaultCode::PathConflict, message))
        }
    }
}

/// Publishing must not fail for good, so this finds out early whether files can be put in `folder`.
fn probe(target: &Place, folder: &str, staging: &str) -> io::Result<()> {
    // One name for all, so that the next save removes what a crash left.
    let (store, key) = (&target.root.store, path::join(folder, ".wisk-probe"));
    match store.backend() {
        Backend::FileSystem(files) => {
            let staged = path::join(staging, "probe");
            store.put(&staged, b"")?;
            // Another save may have removed the folder meanwhile.
            if_present(files.rename(&staged, &key))?;
        }
        Backend::Bucket(_) => store.put(&key, b"")?,
    }
    store.delete(&[key])
}

/// Looks at what is there now, and fixes all that publishing will do.
fn plan(
    roots: &Roots,
    save: &Save,
    output: &StagedOutput,
    target: &Place,
    lock: &PathLock,
) -> Result<(Plan, Reservation)> {
    let (target, meter) = (&target.watched(lock.meter()), lock.meter());
    check_target(target, save.mode)?;
    let (partitioning, written) = (Partitioning::new(save)?, output.partitions().cloned());
    let layout = partitioning.layout(target, save.mode, &BTreeSet::from_iter(written), &**meter)?;
    let check = |example| schema::check(save, target, example, &layout.replaced, meter);
    let moves = match output.example.iter().try_for_each(check) {
        // Dynamic rows have no columns on a day with no records, and nothing is lost.
        Err(fault) if fault.code == FaultCode::SchemaConflict && output.records == 0 => Vec::new(),
        Err(fault) => return Err(fault),
        Ok(()) => names::moves(save, target, output, &layout, lock.id(), &**meter)?,
    };
    let mut plan = Plan {
        moves,
        marker: lock.stage_marker().at(&target.path)?,
        durable: roots.durable,
        ..Plan::default()
    };
    let memory = plan.replace(&*target.root.store, &target.key, &layout.replaced, meter);
    Ok((plan, memory.at(&target.path)?))
}

impl Saves {
    /// Before a driver first looks at any file, completes what its job committed before a crash.
    pub fn finish_earlier_attempts(&mut self, roots: &Roots, caller: &Caller) -> Result<()> {
        if caller.ledger.is_some() && self.committed.is_none() {
            self.catch_up(roots, caller)?;
        }
        Ok(())
    }

    /// Settles the saves that this sandbox does not know of, and returns the next ordinal.
    fn catch_up(&mut self, roots: &Roots, caller: &Caller) -> Result<u32> {
        let (ledger, mut next) = (ledger(caller)?, self.committed.unwrap_or(0));
        while let Some((manifest, is_published)) = ledger.recorded(next)? {
            if !is_published {
                // Then ask again: a worker may have settled it, and removed its outcome, meanwhile.
                ledger.resolve(&manifest, roots.resolve_for(&manifest, &caller.meter)?)?;
                continue;
            }
            if manifest.format == Manifest::TABLE_FORMAT {
                let Manifest { path, records, bytes, plan, .. } = manifest;
                let number = plan["number"].as_u64().unwrap_or_default();
                self.committed_to_tables.insert((path, number), Saved { records, bytes });
            } else {
                let mode = SaveMode::deserialize(&manifest.plan["mode"]).unwrap_or_default();
                let manifest = Manifest { sample: Vec::new(), plan: ().into(), ..manifest };
                self.unclaimed.push((manifest, mode));
            }
            next += 1;
            self.committed = Some(next);
        }
        self.committed = Some(next);
        Ok(next)
    }

    /// Returns what an earlier attempt committed as this save, if any did. Each is returned only once.
    pub fn claim(&mut self, roots: &Roots, caller: &Caller, save: &Save) -> Result<Option<Saved>> {
        // A commit of this very attempt may have landed although its answer was lost.
        self.catch_up(roots, caller)?;
        let target = target(roots, save)?;
        // By path, not by position or mode: a job may skip a save, or append, on seeing that its
        // output exists. But one that tries to create a folder and then appends must be refused again.
        let is_same = |(earlier, mode): &(Manifest, SaveMode)| {
            let was_refused = save.mode == SaveMode::ErrorIfExists && *mode != save.mode;
            earlier.path == target.path
                && earlier.format == format_name(&save.format)
                && !was_refused
        };
        let claimed = self.unclaimed.iter().position(is_same).map(|at| self.unclaimed.remove(at));
        Ok(claimed.map(|(Manifest { records, bytes, .. }, _)| Saved { records, bytes }))
    }

    pub fn begin(&mut self, roots: &Roots, caller: &Caller, save: &Save) -> Result<Option<Saved>> {
        if let Some(saved) = self.claim(roots, caller, save)? {
            return Ok(Some(saved));
        }
        let target = target(roots, save)?;
        // Only to fail before the tasks run. The commit checks again.
        let nearest = check_target(&target, save.mode).or_else(|_| {
            finish_commits_at(roots, &target, &caller.meter)?;
            check_target(&target, save.mode)
        })?;
        probe(&target, nearest, &staging_folder(&caller.staging)?).at(&target.path)?;
        Ok(None)
    }

    pub fn write_part(
        &mut self,
        roots: &Roots,
        caller: &Caller,
        save: Save,
    ) -> Result<Box<dyn Sink>> {
        Ok(Box::new(self.sink(roots, caller, save)?))
    }

    fn sink(&mut self, roots: &Roots, caller: &Caller, save: Save) -> Result<PartSink> {
        let target = target(roots, &save)?;
        PartSink::new(save, target, self.next_staged_key(caller)?, &caller.meter, roots.durable)
    }

    fn next_staged_key(&mut self, caller: &Caller) -> Result<String> {
        self.sinks = self.sinks.checked_add(1).ok_or_else(|| misuse("too many outputs"))?;
        Ok(format!("{}/{}-{}", staging_folder(&caller.staging)?, caller.sandbox, self.sinks))
    }

    pub fn commit(
        &mut self,
        roots: &Roots,
        caller: &Caller,
        save: &Save,
        body: &[u8],
    ) -> Result<Saved> {
        let (ledger, target) = (ledger(caller)?, target(roots, save)?);
        // The attempt that began a resumed save may also have committed it.
        if let Some(saved) = self.claim(roots, caller, save)? {
            return Ok(saved);
        }
        // The list, the plan and the plan as JSON.
        let _memory = Reservation::new(&caller.meter, 32 * body.len() as u64)?;
        let mut parts: Vec<Vec<StagedFile>> = serde_json::from_slice(body).map_err(misuse)?;
        let ordinal = self.catch_up(roots, caller)?;
        if parts.is_empty() {
            // Readers need a file to learn the columns from.
            parts.push(self.sink(roots, caller, save.clone())?.finish_files()?);
        }
        let mut output = StagedOutput::new(caller, save, &target, parts)?;
        let saved = Saved { records: output.records, bytes: output.bytes };
        let mut manifest = Manifest {
            ordinal,
            path: target.path.clone(),
            format: format_name(&save.format).to_owned(),
            records: saved.records,
            bytes: saved.bytes,
            sample: std::mem::take(&mut output.sample),
            plan: ().into(),
        };

        let mut request = LockRequest::exclusive(roots, &caller.staging);
        loop {
            let lock = request.acquire(&target.root.store, &target.key, &caller.meter);
            let mut lock = lock.at(&target.path)?;
            // In case another turn of this loop is needed.
            request.note_abort();
            let (plan, _memory) = match plan(roots, save, &output, &target, &lock) {
                // It may have seen half of another's output.
                Err(_) if !lock.is_held().at(&target.path)? => continue,
                planned => planned?,
            };
            if let Some(ceiling_mb) = caller.meter.file_ceiling_mb() {
                let replaced = plan.obstacles.iter().chain(&plan.obsolete);
                let replaced = replaced.chain(plan.moves.iter().map(|(_, file)| file));
                let replaced: std::collections::HashSet<_> =
                    replaced.map(|inner| target.join(inner).key).collect();
                if saved.bytes > roots.room(&target, ceiling_mb, |key| replaced.contains(key))? {
                    return Err(crate::over_file_ceiling(ceiling_mb));
                }
            }
            manifest.plan = to_json(CommitReference {
                root: target.root.name.clone(),
                staging: caller.staging.clone(),
                commit: lock.id().to_owned(),
                mode: save.mode,
            })?;
            // Between the intent and the decision. So whoever settles an attempt that is over finds
            // each intent that could still commit, and the ledger knows of each that did.
            ledger.record(&manifest)?;
            let outcome = lock.commit(&plan).at(&target.path)?;
            ledger.resolve(&manifest, outcome == Outcome::Published)?;
            lock.forget();
            match outcome {
                Outcome::Aborted => {}
                Outcome::Abandoned => {
                    let message = format!("`{}` was removed while it was being saved", target.path);
                    return Err(Fault::new(FaultCode::NotFound, message));
                }
                Outcome::Published => {
                    self.committed = Some(ordinal + 1);
                    return Ok(saved);
                }
            }
        }
    }
}
