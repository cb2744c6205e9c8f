//! Begins and commits saves, and skips those that an earlier attempt of the job has committed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::sync::Arc;

use serde::Deserialize;
use wisk_abi::data::{Compression, Format, MAX_COLUMNS, Save, SaveMode, Saved, StagedFile};
use wisk_abi::{Fault, FaultCode};

use super::format::format_name;
use super::names;
use super::part::PartSink;
use super::partitions::Partitioning;
use super::schema;
use super::staged::StagedOutput;
use crate::commit::{
    CommitOutcome, CommitReference, LockRequest, PathLock, PublishPlan, finish_commits_at,
    staging_folder,
};
use crate::error::{AtPath, Result, abi_misuse};
use crate::meter::Reservation;
use crate::response::to_json;
use crate::roots::ResolvedPath;
use crate::store::{FileType, StoreBackend, if_present};
use crate::{FrameSink, Roots, SandboxIdentity, SaveLedger, SaveManifest, path};

const MAX_PARTITION_KEYS: usize = 16;

/// Serves one sandbox's requests to begin a save, to write a part of one and to commit one.
#[derive(Default)]
pub(crate) struct OutputCommitter {
    /// How many outputs the job is known to have committed. `None` until the ledger is asked.
    pub(super) committed_count: Option<u32>,
    /// The committed saves to files that this attempt has not reached yet.
    unmatched_saves: Vec<(SaveManifest, SaveMode)>,
    /// The committed saves to tables, by their path and number.
    pub(super) committed_to_tables: HashMap<(String, u64), Saved>,
    /// Numbers this sandbox's sinks.
    sink_count: u32,
}

pub(super) fn driver_ledger(caller: &SandboxIdentity) -> Result<&Arc<dyn SaveLedger>> {
    caller.ledger.as_ref().ok_or_else(|| abi_misuse("only the driver can save an output"))
}

/// Checks the save's options, and resolves the path that it writes to.
fn validate_save(roots: &Roots, save: &Save) -> Result<ResolvedPath> {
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
        return roots.resolve_writable_path(&save.path);
    };
    Err(Fault::new(FaultCode::InvalidOption, format!("`{}` cannot be saved: {reason}", save.path)))
}

/// Checks that the mode allows what is at the target now, and returns the key of the nearest
/// folder.
fn check_target(target: &ResolvedPath, mode: SaveMode) -> Result<&str> {
    match (target.stat()?.map(|stat| stat.kind), mode) {
        (Some(_), SaveMode::ErrorIfExists) => {
            let message = format!(
                "`{}` exists already; remove it, or save with `overwrite()` or `append()`",
                target.path
            );
            Err(Fault::new(FaultCode::OutputExists, message))
        }
        (Some(FileType::Folder), _) => Ok(&target.key),
        (None, _) | (Some(_), SaveMode::Overwrite) => target.nearest_existing_parent(),
        (Some(_), _) => {
            let message = format!("`{}` is a file, so nothing can be saved into it", target.path);
            Err(Fault::new(FaultCode::PathConflict, message))
        }
    }
}

/// Checks early that files can be put in `folder`, since a committed save must be possible to
/// publish.
fn probe_writable(target: &ResolvedPath, folder: &str, staging: &str) -> io::Result<()> {
    // Every save uses this name, so that the next one removes a probe that a crash left.
    let (store, key) = (&target.root.store, path::join(folder, ".wisk-probe"));
    match store.backend() {
        StoreBackend::FileSystem(files) => {
            let staged = path::join(staging, "probe");
            store.put(&staged, b"")?;
            // Another save may have removed the folder meanwhile.
            if_present(files.rename(&staged, &key))?;
        }
        StoreBackend::Bucket(_) => store.put(&key, b"")?,
    }
    store.delete(&[key])
}

/// Lists the target under the lock, and plans the moves and deletions that will publish the save.
fn plan_publishing(
    roots: &Roots,
    save: &Save,
    output: &StagedOutput,
    target: &ResolvedPath,
    lock: &PathLock,
) -> Result<(PublishPlan, Reservation)> {
    let (target, meter) = (&target.with_meter(lock.meter()), lock.meter());
    check_target(target, save.mode)?;
    let (partitioning, written) = (Partitioning::new(save)?, output.partitions().cloned());
    let layout = partitioning.layout(target, save.mode, &BTreeSet::from_iter(written), &**meter)?;
    let check = |example| schema::check(save, target, example, &layout.replaced, meter);
    let moves = match output.example.iter().try_for_each(check) {
        // An empty save of dynamic rows has no columns. Its files are left out, which loses no
        // record.
        Err(fault) if fault.code == FaultCode::SchemaConflict && output.records == 0 => Vec::new(),
        Err(fault) => return Err(fault),
        Ok(()) => names::plan_moves(save, target, output, &layout, lock.id(), &**meter)?,
    };
    let mut plan = PublishPlan {
        moves,
        marker: lock.stage_success_file().at(&target.path)?,
        durable: roots.durable,
        ..PublishPlan::default()
    };
    let memory = plan.add_deletions(&*target.root.store, &target.key, &layout.replaced, meter);
    Ok((plan, memory.at(&target.path)?))
}

impl OutputCommitter {
    /// Before a driver first looks at any file, completes what its job committed before a crash.
    pub fn finish_earlier_attempts(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
    ) -> Result<()> {
        if caller.ledger.is_some() && self.committed_count.is_none() {
            self.sync_with_ledger(roots, caller)?;
        }
        Ok(())
    }

    /// Loads the ledger's saves that this sandbox does not know yet, aborting or finishing any that
    /// is unresolved. Returns the next ordinal.
    pub(super) fn sync_with_ledger(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
    ) -> Result<u32> {
        let (ledger, mut next) = (driver_ledger(caller)?, self.committed_count.unwrap_or(0));
        while let Some((manifest, is_published)) = ledger.recorded(next)? {
            if !is_published {
                // Then read the ledger again: a worker may have resolved the save, and deleted its
                // decision, meanwhile.
                ledger.resolve(
                    &manifest,
                    roots.abort_or_finish_save_with_meter(&manifest, &caller.meter)?,
                )?;
                continue;
            }
            if manifest.format == SaveManifest::TABLE_FORMAT {
                let SaveManifest { path, records, bytes, commit_reference, .. } = manifest;
                let number = commit_reference["number"].as_u64().unwrap_or_default();
                self.committed_to_tables.insert((path, number), Saved { records, bytes });
            } else {
                let mode =
                    SaveMode::deserialize(&manifest.commit_reference["mode"]).unwrap_or_default();
                let manifest =
                    SaveManifest { sample: Vec::new(), commit_reference: ().into(), ..manifest };
                self.unmatched_saves.push((manifest, mode));
            }
            next += 1;
            self.committed_count = Some(next);
        }
        self.committed_count = Some(next);
        Ok(next)
    }

    /// If an earlier attempt committed this save, returns its totals. Each committed save matches
    /// only once.
    pub fn take_committed_save(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
        save: &Save,
    ) -> Result<Option<Saved>> {
        // A commit of this very attempt may have landed although its answer was lost.
        self.sync_with_ledger(roots, caller)?;
        let target = validate_save(roots, save)?;
        // Saves are matched by path, not by position or mode, because a job that finds its output
        // may skip a save or append instead. But a save that was refused because its folder existed
        // must be refused again.
        let is_same = |(earlier, mode): &(SaveManifest, SaveMode)| {
            let was_refused = save.mode == SaveMode::ErrorIfExists && *mode != save.mode;
            earlier.path == target.path
                && earlier.format == format_name(&save.format)
                && !was_refused
        };
        let claimed =
            self.unmatched_saves.iter().position(is_same).map(|at| self.unmatched_saves.remove(at));
        Ok(claimed.map(|(SaveManifest { records, bytes, .. }, _)| Saved { records, bytes }))
    }

    pub fn begin_save(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
        save: &Save,
    ) -> Result<Option<Saved>> {
        if let Some(saved) = self.take_committed_save(roots, caller, save)? {
            return Ok(Some(saved));
        }
        let target = validate_save(roots, save)?;
        // This check only saves running the tasks in vain. The commit checks again.
        let nearest = check_target(&target, save.mode).or_else(|_| {
            finish_commits_at(roots, &target, &caller.meter)?;
            check_target(&target, save.mode)
        })?;
        probe_writable(&target, nearest, &staging_folder(&caller.staging)?).at(&target.path)?;
        Ok(None)
    }

    pub fn write_part(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
        save: Save,
    ) -> Result<Box<dyn FrameSink>> {
        Ok(Box::new(self.sink(roots, caller, save)?))
    }

    fn sink(&mut self, roots: &Roots, caller: &SandboxIdentity, save: Save) -> Result<PartSink> {
        let target = validate_save(roots, &save)?;
        PartSink::new(save, target, self.next_staged_key(caller)?, &caller.meter, roots.durable)
    }

    pub(super) fn next_staged_key(&mut self, caller: &SandboxIdentity) -> Result<String> {
        self.sink_count =
            self.sink_count.checked_add(1).ok_or_else(|| abi_misuse("too many outputs"))?;
        Ok(format!("{}/{}-{}", staging_folder(&caller.staging)?, caller.sandbox, self.sink_count))
    }

    /// Commits and publishes the staged files that `body` lists. It starts again if another process
    /// breaks its lock before the commit.
    pub fn commit_save(
        &mut self,
        roots: &Roots,
        caller: &SandboxIdentity,
        save: &Save,
        body: &[u8],
    ) -> Result<Saved> {
        let (ledger, target) = (driver_ledger(caller)?, validate_save(roots, save)?);
        // The attempt that began a resumed save may also have committed it.
        if let Some(saved) = self.take_committed_save(roots, caller, save)? {
            return Ok(saved);
        }
        // Memory for the list of parts, the plan and the plan's JSON.
        let _memory = Reservation::new(&caller.meter, 32 * body.len() as u64)?;
        let mut parts: Vec<Vec<StagedFile>> = serde_json::from_slice(body).map_err(abi_misuse)?;
        let ordinal = self.sync_with_ledger(roots, caller)?;
        if parts.is_empty() {
            // Readers need a file to learn the columns from.
            parts.push(self.sink(roots, caller, save.clone())?.finish_files()?);
        }
        let mut output = StagedOutput::new(caller, save, &target, parts)?;
        let saved = Saved { records: output.records, bytes: output.bytes };
        let mut manifest = SaveManifest {
            ordinal,
            path: target.path.clone(),
            format: format_name(&save.format).to_owned(),
            records: saved.records,
            bytes: saved.bytes,
            sample: std::mem::take(&mut output.sample),
            commit_reference: ().into(),
        };

        let mut request = LockRequest::exclusive(roots, &caller.staging);
        loop {
            let lock = request.acquire(&target.root.store, &target.key, &caller.meter);
            let mut lock = lock.at(&target.path)?;
            // This affects only the next lock, which is needed only if this one is aborted.
            request.count_abort();
            let (plan, _memory) = match plan_publishing(roots, save, &output, &target, &lock) {
                // The lock was broken, so planning may have seen another save's half-published
                // output.
                Err(_) if !lock.is_held().at(&target.path)? => continue,
                planned => planned?,
            };
            if let Some(ceiling_mb) = caller.meter.file_ceiling_mb() {
                let replaced = plan.obstacles.iter().chain(&plan.obsolete);
                let replaced = replaced.chain(plan.moves.iter().map(|(_, file)| file));
                let replaced: HashSet<_> =
                    replaced.map(|relative| target.join(relative).key).collect();
                let allowed =
                    roots.bytes_under_ceiling(&target, ceiling_mb, |key| replaced.contains(key))?;
                if saved.bytes > allowed {
                    return Err(crate::over_file_ceiling(ceiling_mb));
                }
            }
            manifest.commit_reference = to_json(CommitReference {
                root: target.root.name.clone(),
                staging: caller.staging.clone(),
                commit: lock.id().to_owned(),
                mode: save.mode,
            })?;
            // The save is recorded between the intent and the decision. So recovery finds each
            // intent that could still commit, and the ledger knows of each that did.
            ledger.record(&manifest)?;
            // The commit point is inside this call: `commit_unless_aborted`.
            let outcome = lock.commit_and_publish(&plan).at(&target.path)?;
            ledger.resolve(&manifest, outcome == CommitOutcome::Published)?;
            lock.release();
            match outcome {
                CommitOutcome::Aborted => {}
                CommitOutcome::Abandoned => {
                    let message = format!("`{}` was removed while it was being saved", target.path);
                    return Err(Fault::new(FaultCode::NotFound, message));
                }
                CommitOutcome::Published => {
                    self.committed_count = Some(ordinal + 1);
                    return Ok(saved);
                }
            }
        }
    }
}
