//! What the tests share: a data root, and stand-ins for the engine's meter and the service's
//! ledger.

mod commit;
#[cfg(feature = "parquet")]
mod parquet;
mod partitions;
mod paths;
mod simulation;
mod splits;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use wisk_abi::data::{
    Compression, DataRequest, Format, InputFile, PartTrailer, Save, SaveMode, StagedFile,
};
use wisk_abi::{Fault, FaultCode};

use crate::error::Result;
use crate::{
    DataAccess, DataResponse, ResourceMeter, Roots, RootsConfig, SandboxIdentity, SaveLedger,
    SaveManifest,
};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() }
}

/// Allows 256 MiB.
#[derive(Default)]
struct TestMeter {
    reserved: AtomicU64,
    peak: AtomicU64,
    stopped: AtomicBool,
}

impl ResourceMeter for TestMeter {
    fn check(&self) -> Result<()> {
        if self.stopped.load(SeqCst) {
            Err(Fault::new(FaultCode::Cancelled, "stopped"))
        } else {
            Ok(())
        }
    }

    fn reserve(&self, bytes: u64) -> Result<()> {
        if self.reserved.load(SeqCst) + bytes > 256 << 20 {
            return Err(Fault::new(FaultCode::OutOfMemory, "no room"));
        }
        self.peak.fetch_max(self.reserved.fetch_add(bytes, SeqCst) + bytes, SeqCst);
        Ok(())
    }

    fn release(&self, bytes: u64) {
        self.reserved.fetch_sub(bytes, SeqCst);
    }

    fn count_written(&self, _: u64) -> Result<()> {
        Ok(())
    }
}

/// One job's saves, each with whether it is published.
#[derive(Default)]
struct TestLedger {
    saves: Mutex<Vec<(SaveManifest, bool)>>,
    cancelled: AtomicBool,
}

impl SaveLedger for TestLedger {
    fn recorded(&self, ordinal: u32) -> Result<Option<(SaveManifest, bool)>> {
        Ok(self.saves.lock().unwrap().get(ordinal as usize).cloned())
    }

    fn record(&self, manifest: &SaveManifest) -> Result<()> {
        if self.cancelled.load(SeqCst) {
            return Err(Fault::new(FaultCode::Cancelled, "a cancel is pending"));
        }
        let mut saves = self.saves.lock().unwrap();
        assert_eq!(saves.len(), manifest.ordinal as usize);
        saves.push((manifest.clone(), false));
        Ok(())
    }

    fn resolve(&self, manifest: &SaveManifest, is_published: bool) -> Result<()> {
        let mut saves = self.saves.lock().unwrap();
        let is_same = |save: &mut (SaveManifest, bool)| *save == (manifest.clone(), false);
        if saves.pop_if(is_same).is_some() && is_published {
            saves.push((manifest.clone(), true));
        }
        Ok(())
    }
}

struct TestRoot {
    folder: TempDir,
    roots: Roots,
}

impl TestRoot {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap().to_owned();
        let roots = Roots::open(&RootsConfig { root, ..RootsConfig::default() }).unwrap();
        let data = Self { folder, roots };
        files.iter().for_each(|(path, content)| data.write(path, content));
        data
    }

    fn write(&self, path: &str, content: &[u8]) {
        let path = self.folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn sandbox(&self) -> TestSandbox {
        TestSandbox::new(&self.roots, "1-1", &Arc::default())
    }
}

struct TestSandbox {
    access: DataAccess,
    meter: Arc<TestMeter>,
}

impl TestSandbox {
    fn new(roots: &Roots, staging: &str, job: &Arc<TestLedger>) -> Self {
        Self::with_ledger(roots, staging, job.clone())
    }

    fn with_ledger(roots: &Roots, staging: &str, ledger: Arc<dyn SaveLedger>) -> Self {
        let meter = Arc::new(TestMeter::default());
        let caller = SandboxIdentity {
            staging: staging.to_owned(),
            sandbox: 0,
            ledger: Some(ledger),
            meter: meter.clone(),
        };
        Self { access: DataAccess::new(roots.clone(), caller), meter }
    }

    fn request<R: DeserializeOwned>(&mut self, request: DataRequest, body: &[u8]) -> Result<R> {
        let DataResponse::Reply(reply) = self.access.handle(request, body)? else {
            panic!("no reply")
        };
        Ok(serde_json::from_value(reply).unwrap())
    }

    fn find(&mut self, pattern: &str) -> Result<Vec<InputFile>> {
        self.request(DataRequest::Find { pattern: pattern.to_owned() }, &[])
    }

    /// Reads with a buffer of `room` bytes, and a larger one only for a frame that asks for it.
    fn frames(&mut self, request: DataRequest, buffer_bytes: usize) -> Result<Vec<Vec<u8>>> {
        let DataResponse::Source(mut source) = self.access.handle(request, &[])? else {
            panic!("no source")
        };
        let (mut frames, mut buffer) = (Vec::new(), vec![0; buffer_bytes]);
        loop {
            match source.read(&mut buffer)? {
                0 => return Ok(frames),
                length if length > buffer.len() => buffer.resize(length, 0),
                length => {
                    frames.push(buffer[..length].to_vec());
                    buffer.truncate(buffer_bytes);
                }
            }
        }
    }

    /// Stages one task's part, with one record for each folder.
    fn stage(&mut self, save: &Save, records: &[(&str, &[u8])]) -> Result<Vec<StagedFile>> {
        let request = DataRequest::WritePart(save.clone());
        let DataResponse::Sink(mut sink) = self.access.handle(request, &[])? else {
            panic!("no sink")
        };
        for (folder, record) in records {
            let mut frame = record.to_vec();
            PartTrailer { folder, records: 1 }.append_to(&mut frame);
            sink.write(&frame)?;
        }
        Ok(serde_json::from_value(sink.finish()?).unwrap())
    }

    fn commit(&mut self, save: &Save, parts: &[Vec<StagedFile>]) -> Result<serde_json::Value> {
        self.request(DataRequest::CommitSave(save.clone()), &serde_json::to_vec(parts).unwrap())
    }

    /// Saves as the SDK does. Returns false if the job has committed this save already.
    fn save(&mut self, save: &Save, parts: &[&[(&str, &[u8])]]) -> Result<bool> {
        if self
            .request::<Option<serde_json::Value>>(DataRequest::BeginSave(save.clone()), &[])?
            .is_some()
        {
            return Ok(false);
        }
        let parts = parts.iter().map(|part| self.stage(save, part)).collect::<Result<Vec<_>>>()?;
        self.commit(save, &parts).map(|_| true)
    }
}

fn text_output(path: &str, mode: SaveMode, keys: &[&str]) -> Save {
    let partition_by = keys.iter().map(|&key| key.to_owned()).collect();
    Save {
        path: path.to_owned(),
        format: Format::Text,
        compression: Compression::None,
        mode,
        partition_by,
        replaced_partitions: None,
        allow_schema_change: false,
    }
}

fn code<T>(result: Result<T>) -> String {
    result.map_or_else(|fault| fault.code.to_string(), |_| "ok".to_owned())
}

/// Every file under a folder, hidden ones too.
fn read_tree(top: &Path) -> BTreeMap<String, String> {
    let (mut files, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            match std::fs::read_to_string(&path) {
                Ok(text) => {
                    drop(files.insert(path.strip_prefix(top).unwrap().display().to_string(), text))
                }
                Err(_) => folders.push(path),
            }
        }
    }
    files
}

fn files<const N: usize>(files: [(&str, &str); N]) -> BTreeMap<String, String> {
    files.iter().map(|&(path, text)| (path.to_owned(), text.to_owned())).collect()
}
