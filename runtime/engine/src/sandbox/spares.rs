//! Memories whose sandboxes have ended, kept for the next that starts from the same snapshot.

use std::fs::File;
use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Snapshot;
use super::memory::Memory;
use super::page_map::PageMap;

/// Resetting a larger memory takes longer than mapping a new one.
const LARGEST_KEPT: u64 = 256 << 20;
/// Each takes over 4 GiB of addresses.
const MOST_KEPT: usize = 256;

static PAGE_MAP: LazyLock<Option<PageMap>> =
    LazyLock::new(|| File::open("/proc/self/pagemap").map(PageMap).ok());

pub(crate) struct SpareMemories {
    /// Absent if it does not show which pages were written to. Then every sandbox is mapped afresh.
    page_map: Option<&'static PageMap>,
    /// The latest last.
    spares: Mutex<Vec<Spare>>,
}

struct Spare {
    memory: Memory,
    snapshot: u64,
    /// Drivers of any tenant start from a module's one initial snapshot, but share no memory.
    tenant: Option<String>,
    since: Instant,
}

impl SpareMemories {
    pub fn new() -> Self {
        Self::with(PAGE_MAP.as_ref())
    }

    fn with(page_map: Option<&'static PageMap>) -> Self {
        let page_map = page_map.filter(|page_map| undoes_writes(page_map).unwrap_or(false));
        if page_map.is_none() {
            tracing::info!(
                "this kernel does not show written pages, so each task is mapped afresh"
            );
        }
        Self { page_map, spares: Mutex::default() }
    }

    /// A memory with the snapshot's contents.
    pub(super) fn take(&self, snapshot: &Snapshot, tenant: Option<&str>) -> io::Result<Memory> {
        let suits =
            |spare: &Spare| (spare.snapshot, spare.tenant.as_deref()) == (snapshot.id, tenant);
        let mut spares = self.spares.lock();
        let spare = spares.iter().rposition(suits).map(|index| spares.remove(index));
        drop(spares);
        if let Some(memory) = spare.map(|spare| spare.memory.reset(snapshot)).transpose()?.flatten()
        {
            return Ok(memory);
        }
        Memory::map(snapshot, self.page_map).or_else(|_| {
            // The other spares may hold the addresses that are lacking.
            self.shrink_to(0);
            Memory::map(snapshot, self.page_map)
        })
    }

    pub(super) fn keep(&self, memory: Memory, snapshot: &Snapshot, tenant: Option<&str>) {
        if self.page_map.is_some() && memory.bytes() <= LARGEST_KEPT {
            let (tenant, since) = (tenant.map(str::to_owned), Instant::now());
            self.spares.lock().push(Spare { memory, snapshot: snapshot.id, tenant, since });
        }
    }

    /// Drops the oldest until the rest fit.
    pub fn shrink_to(&self, bytes: u64) {
        self.drop_oldest(|spares| {
            let mut room = bytes;
            let fits = |spare: &&Spare| {
                room.checked_sub(spare.memory.bytes()).map(|left| room = left).is_some()
            };
            spares.len() - spares.iter().rev().take(MOST_KEPT).take_while(fits).count()
        });
    }

    pub fn expire(&self, life: Duration) {
        self.drop_oldest(|spares| spares.iter().take_while(|it| it.since.elapsed() > life).count());
    }

    fn drop_oldest(&self, count: impl FnOnce(&[Spare]) -> usize) {
        let mut spares = self.spares.lock();
        let count = count(&spares);
        let dropped: Vec<_> = spares.drain(..count).collect();
        // Unmapping is slow, and other sandboxes need not wait for it.
        drop(spares);
        drop(dropped);
    }
}

/// Whether a reset really restores each kind of page: one of the snapshot's data, a hole in it, one
/// past its data, and one that the memory grew by. Some sandboxed kernels report no page as written.
fn undoes_writes(page_map: &'static PageMap) -> io::Result<bool> {
    const STEP: usize = 64 << 10;
    let snapshot = Snapshot::of_segments(3 * STEP as u64, &[(STEP as u64, &[1])]);
    let snapshot = snapshot.map_err(io::Error::other)?;
    let mut memory = Memory::map(&snapshot, Some(page_map))?;
    memory.open_to(4 * STEP)?.iter_mut().step_by(STEP).for_each(|byte| *byte = 0xff);
    let Some(mut memory) = memory.reset(&snapshot)? else { return Ok(false) };
    Ok(memory.open_to(4 * STEP)?.iter().step_by(STEP).eq(&[0, 1, 0, 0]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::memory::InstanceMemory;

    const MIB: usize = 1 << 20;

    fn snapshot_of(contents: &[u8]) -> Snapshot {
        Snapshot::of_segments(contents.len() as u64, &[(0, contents)]).unwrap()
    }

    /// Grows as a task does, and checks all that it can reach before it writes to some of that.
    fn run_task(
        spares: &SpareMemories,
        (snapshot, contents): (&Snapshot, &[u8]),
        size: usize,
        stride: usize,
    ) {
        let mut memory = spares.take(snapshot, None).unwrap();
        let (start, rest) = memory.open_to(size).unwrap().split_at_mut(contents.len());
        assert!(start == contents && rest == vec![0; rest.len()]);
        assert!(start.len() + rest.len() < size + 2 * MIB);
        (0..start.len()).step_by(stride).for_each(|at| start[at] = 0xff);
        (0..rest.len()).step_by(stride).for_each(|at| rest[at] = 0xff);
        spares.keep(memory, snapshot, None);
    }

    fn sizes_in_mib(spares: &SpareMemories) -> Vec<u64> {
        spares.spares.lock().iter().map(|spare| spare.memory.bytes() >> 20).collect()
    }

    #[test]
    fn a_task_sees_nothing_of_those_before_it_whatever_the_kernel_reports() {
        let page_map = |path| &*Box::leak(Box::new(PageMap(File::open(path).unwrap())));
        let (says_none_is_written, cannot_be_read) = (page_map("/dev/zero"), page_map("/dev/null"));
        for (page_map, is_reused) in [
            (PAGE_MAP.as_ref(), cfg!(target_os = "linux")),
            (Some(says_none_is_written), false),
            (Some(cannot_be_read), true),
            (None, false),
        ] {
            let spares = SpareMemories::with(page_map);
            for size in [MIB, 5 * MIB, 17 * MIB] {
                let mut contents = vec![0; size];
                (contents[70_000], contents[size / 2]) = (1, 2);
                let snapshot = snapshot_of(&contents);
                for (growth, stride) in
                    [(9, 30_001), (0, 50_000), (4, 999), (13, 70_001), (1, 4096)]
                {
                    run_task(&spares, (&snapshot, &contents), size + growth * MIB, stride);
                }
            }
            assert_eq!(sizes_in_mib(&spares).len(), if is_reused { 3 } else { 0 });
        }
    }

    #[test]
    fn a_memory_goes_only_to_the_same_snapshot_and_tenant() {
        let (spares, contents) = (SpareMemories::new(), vec![3; MIB]);
        let (first, second) = (snapshot_of(&contents), snapshot_of(&contents));
        run_task(&spares, (&first, &contents), 8 * MIB, 9999);
        for (snapshot, tenant, mib) in
            [(&second, None, 1), (&first, Some("a"), 1), (&first, None, 8)]
        {
            assert_eq!(spares.take(snapshot, tenant).unwrap().bytes() >> 20, mib);
        }
    }

    #[test]
    fn the_oldest_spares_go_first() {
        let (spares, contents) = (SpareMemories::new(), vec![3; MIB]);
        for size in [4, 2, 3] {
            run_task(&spares, (&snapshot_of(&contents), &contents), size * MIB, 9999);
        }
        spares.shrink_to(8 << 20);
        assert_eq!(sizes_in_mib(&spares), [2, 3]);
        spares.expire(Duration::ZERO);
        assert!(sizes_in_mib(&spares).is_empty());
    }

    #[test]
    fn an_instance_gets_only_the_memory_that_was_prepared_for_it() {
        let memory = || SpareMemories::new().take(&snapshot_of(&[3; 1 << 16]), None).unwrap();
        let instances = || [(); 2].map(|()| InstanceMemory::prepared(MIB).is_ok());
        assert_eq!(memory().use_in(instances).0, [true, false]);
        memory().use_in(|| ());
        assert_eq!(instances(), [false, false]);
    }
}
