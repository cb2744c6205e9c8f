//! A pool of the memories of ended sandboxes, for reuse by the next that starts from the same snapshot.

use std::fs::File;
use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Snapshot;
use super::memory::SandboxMemory;
use super::page_map::PageMap;

/// Resetting a larger memory takes longer than mapping a new one.
const MAX_POOLED_MEMORY_BYTES: u64 = 256 << 20;
/// Each memory takes over 4 GiB of addresses.
const MAX_POOLED_MEMORIES: usize = 256;

static PAGE_MAP: LazyLock<Option<PageMap>> =
    LazyLock::new(|| File::open("/proc/self/pagemap").map(PageMap).ok());

pub(crate) struct MemoryPool {
    /// `None` if the kernel does not show which pages were written to. Then every sandbox is mapped afresh.
    page_map: Option<&'static PageMap>,
    /// The most recently returned last.
    pool: Mutex<Vec<PooledMemory>>,
}

struct PooledMemory {
    memory: SandboxMemory,
    snapshot: u64,
    /// Drivers of any tenant start from a module's one initial snapshot, but share no memory.
    tenant: Option<String>,
    since: Instant,
}

impl MemoryPool {
    pub fn new() -> Self {
        Self::with_page_map(PAGE_MAP.as_ref())
    }

    fn with_page_map(page_map: Option<&'static PageMap>) -> Self {
        let page_map = page_map.filter(|page_map| reset_restores_pages(page_map).unwrap_or(false));
        if page_map.is_none() {
            tracing::info!(
                "this kernel does not show written pages, so each task is mapped afresh"
            );
        }
        Self { page_map, pool: Mutex::default() }
    }

    /// A memory with the snapshot's contents.
    pub(super) fn take(
        &self,
        snapshot: &Snapshot,
        tenant: Option<&str>,
    ) -> io::Result<SandboxMemory> {
        let is_match = |pooled: &PooledMemory| {
            (pooled.snapshot, pooled.tenant.as_deref()) == (snapshot.id, tenant)
        };
        let mut pool = self.pool.lock();
        let pooled = pool.iter().rposition(is_match).map(|index| pool.remove(index));
        drop(pool);
        if let Some(memory) =
            pooled.map(|pooled| pooled.memory.reset(snapshot)).transpose()?.flatten()
        {
            return Ok(memory);
        }
        SandboxMemory::map(snapshot, self.page_map).or_else(|_| {
            // The pooled memories may be holding the address space that is needed.
            self.shrink_to(0);
            SandboxMemory::map(snapshot, self.page_map)
        })
    }

    pub(super) fn put_back(
        &self,
        memory: SandboxMemory,
        snapshot: &Snapshot,
        tenant: Option<&str>,
    ) {
        if self.page_map.is_some() && memory.bytes() <= MAX_POOLED_MEMORY_BYTES {
            let (tenant, since) = (tenant.map(str::to_owned), Instant::now());
            self.pool.lock().push(PooledMemory { memory, snapshot: snapshot.id, tenant, since });
        }
    }

    /// Drops the oldest memories until the rest fit in `bytes`.
    pub fn shrink_to(&self, bytes: u64) {
        self.drop_oldest(|pool| {
            let mut room = bytes;
            let fits = |pooled: &&PooledMemory| {
                room.checked_sub(pooled.memory.bytes()).map(|left| room = left).is_some()
            };
            pool.len() - pool.iter().rev().take(MAX_POOLED_MEMORIES).take_while(fits).count()
        });
    }

    pub fn expire(&self, idle_timeout: Duration) {
        self.drop_oldest(|pool| {
            pool.iter().take_while(|it| it.since.elapsed() > idle_timeout).count()
        });
    }

    fn drop_oldest(&self, count: impl FnOnce(&[PooledMemory]) -> usize) {
        let mut pool = self.pool.lock();
        let count = count(&pool);
        let dropped: Vec<_> = pool.drain(..count).collect();
        // Unmapping is slow, and other sandboxes need not wait for it.
        drop(pool);
        drop(dropped);
    }
}

/// Whether a reset really restores each kind of page: one of the snapshot's data, a hole in it, one
/// past its data, and one that the memory grew by. Some sandboxed kernels report no page as written.
fn reset_restores_pages(page_map: &'static PageMap) -> io::Result<bool> {
    const STEP: usize = 64 << 10;
    let snapshot = Snapshot::from_segments(3 * STEP as u64, &[(STEP as u64, &[1])]);
    let snapshot = snapshot.map_err(io::Error::other)?;
    let mut memory = SandboxMemory::map(&snapshot, Some(page_map))?;
    memory.make_accessible(4 * STEP)?.iter_mut().step_by(STEP).for_each(|byte| *byte = 0xff);
    let Some(mut memory) = memory.reset(&snapshot)? else { return Ok(false) };
    Ok(memory.make_accessible(4 * STEP)?.iter().step_by(STEP).eq(&[0, 1, 0, 0]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::memory::InstanceMemory;

    const MIB: usize = 1 << 20;

    fn snapshot_of(contents: &[u8]) -> Snapshot {
        Snapshot::from_segments(contents.len() as u64, &[(0, contents)]).unwrap()
    }

    /// Grows as a task does, and checks all that it can reach before it writes to some of that.
    fn run_task(
        pool: &MemoryPool,
        (snapshot, contents): (&Snapshot, &[u8]),
        size: usize,
        stride: usize,
    ) {
        let mut memory = pool.take(snapshot, None).unwrap();
        let (start, rest) = memory.make_accessible(size).unwrap().split_at_mut(contents.len());
        assert!(start == contents && rest == vec![0; rest.len()]);
        assert!(start.len() + rest.len() < size + 2 * MIB);
        (0..start.len()).step_by(stride).for_each(|at| start[at] = 0xff);
        (0..rest.len()).step_by(stride).for_each(|at| rest[at] = 0xff);
        pool.put_back(memory, snapshot, None);
    }

    fn sizes_in_mib(pool: &MemoryPool) -> Vec<u64> {
        pool.pool.lock().iter().map(|pooled| pooled.memory.bytes() >> 20).collect()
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
            let pool = MemoryPool::with_page_map(page_map);
            for size in [MIB, 5 * MIB, 17 * MIB] {
                let mut contents = vec![0; size];
                (contents[70_000], contents[size / 2]) = (1, 2);
                let snapshot = snapshot_of(&contents);
                for (growth, stride) in
                    [(9, 30_001), (0, 50_000), (4, 999), (13, 70_001), (1, 4096)]
                {
                    run_task(&pool, (&snapshot, &contents), size + growth * MIB, stride);
                }
            }
            assert_eq!(sizes_in_mib(&pool).len(), if is_reused { 3 } else { 0 });
        }
    }

    #[test]
    fn a_memory_goes_only_to_the_same_snapshot_and_tenant() {
        let (pool, contents) = (MemoryPool::new(), vec![3; MIB]);
        let (first, second) = (snapshot_of(&contents), snapshot_of(&contents));
        run_task(&pool, (&first, &contents), 8 * MIB, 9999);
        for (snapshot, tenant, mib) in
            [(&second, None, 1), (&first, Some("a"), 1), (&first, None, 8)]
        {
            assert_eq!(pool.take(snapshot, tenant).unwrap().bytes() >> 20, mib);
        }
    }

    #[test]
    fn the_oldest_pooled_memories_go_first() {
        let (pool, contents) = (MemoryPool::new(), vec![3; MIB]);
        for size in [4, 2, 3] {
            run_task(&pool, (&snapshot_of(&contents), &contents), size * MIB, 9999);
        }
        pool.shrink_to(8 << 20);
        assert_eq!(sizes_in_mib(&pool), [2, 3]);
        pool.expire(Duration::ZERO);
        assert!(sizes_in_mib(&pool).is_empty());
    }

    #[test]
    fn an_instance_gets_only_the_memory_that_was_prepared_for_it() {
        let memory = || MemoryPool::new().take(&snapshot_of(&[3; 1 << 16]), None).unwrap();
        let instances = || [(); 2].map(|()| InstanceMemory::prepared(MIB).is_ok());
        assert_eq!(memory().lend_to_instance(instances).0, [true, false]);
        memory().lend_to_instance(|| ());
        assert_eq!(instances(), [false, false]);
    }
}
