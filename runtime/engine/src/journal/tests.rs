use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use wisk_abi::{Fault, FaultCode};
use wisk_data::{Roots, RootsConfig};

use super::*;
use crate::Limits;
use crate::blocks::BlockBudget;
use crate::log::JobLog;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct TestEntry(Result<Vec<u8>, Fault>);

impl JournalEntry for TestEntry {
    const KIND: JournalEntryKind = JournalEntryKind::Read;

    fn fault(&self) -> Option<&Fault> {
        self.0.as_ref().err()
    }
}

#[derive(Default)]
struct MemoryJournalStore(Mutex<Vec<Vec<u8>>>);

impl JournalStore for MemoryJournalStore {
    fn folder(&self) -> &str {
        "job"
    }

    fn segments(&self) -> Result<u64, Fault> {
        Ok(self.0.lock().len() as u64)
    }

    fn read(&self, position: u64) -> Result<Vec<Vec<u8>>, Fault> {
        Ok(self.0.lock().iter().skip(position as usize).take(2).cloned().collect())
    }

    fn register(&self) -> Result<(), Fault> {
        Ok(())
    }

    fn append(&self, position: u64, segment: &[u8], _: bool) -> Result<(), Fault> {
        assert_eq!(position, self.segments()?);
        self.0.lock().push(segment.to_vec());
        Ok(())
    }

    fn truncate(&self, segments: u64) -> Result<(), Fault> {
        self.0.lock().truncate(segments as usize);
        Ok(())
    }
}

struct TestJob {
    store: Arc<MemoryJournalStore>,
    data: TempDir,
}

impl TestJob {
    /// The job starts with an empty segment, so that its attempts store theirs however young they are.
    fn new() -> Self {
        let entries = segment::SegmentBody::Chunk(Vec::new());
        let first = segment::Segment { clock: Duration::from_secs(7), entries }.encode(0).unwrap();
        Self {
            store: Arc::new(MemoryJournalStore(Mutex::new(vec![first]))),
            data: tempfile::tempdir().unwrap(),
        }
    }

    fn attempt(&self, attempt: i32) -> Result<Journal, Fault> {
        let (root, limits) = (self.data.path().to_str().unwrap().to_owned(), Limits::default());
        let roots = Roots::open(&RootsConfig { root, ..RootsConfig::default() })?;
        let block_budget = Arc::new(BlockBudget::new(1 << 30, self.data.path().into()));
        let settings = WriterSettings {
            attempt,
            limit_mb: 100,
            checkpoints_mb: None,
            blocks: BlockManager::new(
                BlockBudget::scratch_for_tenant(&block_budget, None, None),
                &limits,
                1 << 30,
            ),
            log: Arc::new(Mutex::new(JobLog::new(&limits))),
        };
        let writer = JournalWriter::new(self.store.clone(), roots, settings);
        Journal::open(Arc::new(writer), CancelToken::default())
    }

    fn replay(&self) -> Result<Vec<TestEntry>, Fault> {
        let journal = self.attempt(9)?;
        std::iter::from_fn(|| journal.replay().transpose()).collect()
    }

    /// Each of `batches` gives the sizes of its entries.
    fn record(&self, attempt: i32, batches: &[&[usize]]) -> Journal {
        let journal = self.attempt(attempt).unwrap();
        while journal.replay::<TestEntry>().unwrap().is_some() {}
        for sizes in batches {
            sizes.iter().for_each(|size| journal.record(&test_entry(*size)));
            journal.flush();
        }
        journal
    }
}

fn test_entry(size: usize) -> TestEntry {
    TestEntry(Ok(vec![size as u8; size]))
}

#[test]
fn entries_of_any_size_come_back_in_order_over_several_attempts() {
    let job = TestJob::new();
    job.record(1, &[&[1, 2], &[300_000, 3, 400_000]]);
    job.record(2, &[&[4, 500_000, 5], &[], &[6]]).record(&test_entry(7));
    assert_eq!(
        job.replay().unwrap(),
        [1, 2, 300_000, 3, 400_000, 4, 500_000, 5, 6].map(test_entry)
    );
    assert!(job.attempt(3).unwrap().elapsed_in_earlier_attempts() > Duration::from_secs(7));
}

#[test]
fn any_damaged_byte_and_any_missing_segment_is_noticed() {
    let job = TestJob::new();
    job.record(1, &[&[1], &[300_000], &[2]]);
    let whole = job.store.0.lock().clone();
    for (position, segment) in whole.iter().enumerate() {
        for at in 0..segment.len() {
            job.store.0.lock()[position][at] ^= 1;
            assert_eq!(job.replay().unwrap_err().code, FaultCode::JournalUnusable);
            job.store.0.lock().clone_from(&whole);
        }
    }
    job.store.0.lock().remove(1);
    assert_eq!(job.replay().unwrap_err().code, FaultCode::JournalUnusable);
    job.store.0.lock().clone_from(&whole);

    let file = job.data.path().join(".wisk-staging/job/segment-1-2");
    let content = std::fs::read(&file).unwrap();
    for cut in [0, 10, 1000, content.len() - 16, content.len() - 1] {
        let mut damaged = content.clone();
        damaged[cut] ^= 0x80;
        for bad in [&content[..cut], &damaged] {
            std::fs::write(&file, bad).unwrap();
            assert_eq!(job.replay().unwrap_err().code, FaultCode::JournalUnusable);
        }
    }
}

#[test]
fn an_io_error_that_main_dies_of_is_not_replayed_again() {
    let (job, fault) = (TestJob::new(), Fault::new(FaultCode::Io, "the disk is away"));
    let failed = || TestEntry(Err(fault.clone()));
    let journal = job.record(1, &[]);
    [test_entry(1), failed(), test_entry(2)].iter().for_each(|entry| journal.record(entry));
    journal.check_exit(Err(fault.clone())).unwrap_err();
    assert_eq!(job.replay().unwrap(), [test_entry(1)]);

    // This attempt is lost before `main` ends, so the next is told of the error.
    let journal = job.record(2, &[]);
    journal.record(&failed());
    journal.flush();
    assert_eq!(job.replay().unwrap(), [test_entry(1), failed()]);
    job.record(3, &[]).check_exit(Err(fault.clone())).unwrap_err();
    assert_eq!(job.replay().unwrap(), [test_entry(1)]);
}

#[test]
fn a_cancel_is_not_replayed_and_nor_is_what_follows_it() {
    let job = TestJob::new();
    let journal = job.record(1, &[]);
    let cancelled = TestEntry(Err(Fault::new(FaultCode::Cancelled, "cancelled")));
    [test_entry(1), cancelled, test_entry(2)].iter().for_each(|entry| journal.record(entry));
    journal.flush();
    assert_eq!(job.replay().unwrap(), [test_entry(1)]);
}
