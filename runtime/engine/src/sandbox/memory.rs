//! A sandbox's linear memory, which a thread uses again for the next task of the same action.
//!
//! Mapping, faulting in and unmapping pages costs more than the rest of a short task, and each change
//! to the address space interrupts the other cores. Undoing a task's writes does neither.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

use super::Snapshot;
use super::mapping::{PollPage, Reservation};

/// Beyond these, a new mapping is quicker: the snapshot's size, and how much of it was written to.
const MOST_SEARCHED: usize = 16 << 20;
const MOST_UNDONE: usize = 2 << 20;
/// A spare counts against no limit while its thread is idle, so a larger memory is not kept.
const MOST_KEPT: usize = 256 << 20;
/// Jobs take turns on a thread, so it also keeps a few small memories of other actions.
const MOST_OTHERS: usize = 16;
const SMALL: usize = 4 << 20;

thread_local! {
    /// The memory for this thread's next instance.
    static PREPARED: Cell<Option<Memory>> = const { Cell::new(None) };
    /// Those of its earlier instances, the latest last.
    static SPARES: RefCell<Vec<Memory>> = const { RefCell::new(Vec::new()) };
}

struct Memory {
    pages: Reservation,
    snapshot: u64,
    /// Up to here, pages that are shut off may hold what an earlier task wrote.
    ever_opened: usize,
}

/// Readies this thread's next instance to start with the snapshot's contents.
pub(super) fn prepare(snapshot: &Snapshot) -> io::Result<PollPage> {
    let mut spares = SPARES.take();
    let spare = spares.extract_if(.., |spare| spare.snapshot == snapshot.id).next();
    spares.retain(|other| other.ever_opened <= SMALL);
    spares.drain(..spares.len().saturating_sub(MOST_OTHERS));
    let memory = match spare.map(|spare| spare.rewound(snapshot)).transpose()?.flatten() {
        Some(rewound) => rewound,
        None => {
            let mut pages = snapshot.map()?;
            pages.open_to(snapshot.memory_bytes as usize)?;
            Memory { ever_opened: pages.bytes().len(), pages, snapshot: snapshot.id }
        }
    };
    let poll_page = memory.pages.poll_page();
    PREPARED.set(Some(memory));
    SPARES.set(spares);
    Ok(poll_page)
}

pub(crate) fn drop_spare_memory() {
    PREPARED.take();
    SPARES.take();
}

impl Memory {
    /// As it was when it was mapped, unless mapping another is cheaper.
    fn rewound(mut self, snapshot: &Snapshot) -> io::Result<Option<Self>> {
        let size = snapshot.memory_bytes as usize;
        if size > MOST_SEARCHED {
            return Ok(None);
        }
        self.pages.open_to(size)?;
        let (contents, slack) = self.pages.bytes().split_at_mut(size);
        let changed = written(contents);
        if changed.iter().map(Range::len).sum::<usize>() > MOST_UNDONE {
            return Ok(None);
        }
        changed.into_iter().try_for_each(|run| snapshot.read_at(run.start, &mut contents[run]))?;
        wipe(slack);
        Ok(Some(self))
    }

    fn open_to(&mut self, size: usize) -> io::Result<()> {
        let before = self.pages.bytes().len();
        if size > before {
            self.pages.open_to(size)?;
            let bytes = self.pages.bytes();
            let after = bytes.len();
            wipe(&mut bytes[before..self.ever_opened.min(after)]);
            self.ever_opened = self.ever_opened.max(after);
        }
        Ok(())
    }
}

/// A memory while an instance has it.
pub(super) struct Lent {
    /// Absent only once it has been given back.
    memory: Option<Memory>,
    size: usize,
}

impl Lent {
    pub fn prepared(size: usize) -> io::Result<Self> {
        let mut lent = Self { memory: PREPARED.take(), size: 0 };
        lent.grow(size).map(|()| lent)
    }

    pub fn grow(&mut self, size: usize) -> io::Result<()> {
        let memory = self.memory.as_mut().ok_or_else(|| io::Error::other("none was prepared"))?;
        memory.open_to(size).map(|()| self.size = size)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn base(&self) -> *mut u8 {
        self.memory.as_ref().map_or(std::ptr::null_mut(), |memory| memory.pages.base())
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let kept = self.memory.take().filter(|memory| memory.ever_opened <= MOST_KEPT);
        SPARES.with_borrow_mut(|spares| spares.extend(kept));
    }
}

fn wipe(bytes: &mut [u8]) {
    written(bytes).into_iter().for_each(|run| bytes[run].fill(0));
}

/// The runs of these whole pages that may differ from what was mapped: all, if the kernel cannot say.
fn written(bytes: &[u8]) -> Vec<Range<usize>> {
    const PRESENT: u64 = 1 << 63;
    const SWAPPED: u64 = 1 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    static PAGE_MAP: LazyLock<io::Result<File>> =
        LazyLock::new(|| File::open("/proc/self/pagemap"));

    let page = rustix::param::page_size();
    let mut entries = vec![[0; 8]; bytes.len() / page];
    let first = (bytes.as_ptr().addr() / page * 8) as u64;
    let read = |map: &File| map.read_exact_at(entries.as_flattened_mut(), first).is_ok();
    let is_known = PAGE_MAP.as_ref().is_ok_and(read);

    let mut runs: Vec<Range<usize>> = Vec::new();
    for (entry, start) in entries.into_iter().map(u64::from_ne_bytes).zip((0..).step_by(page)) {
        if !is_known || entry & SWAPPED != 0 || entry & (PRESENT | OF_A_FILE) == PRESENT {
            match runs.last_mut().filter(|run| run.end == start) {
                Some(run) => run.end += page,
                None => runs.push(start..start + page),
            }
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limits;
    use crate::sandbox::Image;

    const MIB: usize = 1 << 20;

    fn snapshot_of(memory: &[u8]) -> Snapshot {
        let image = Image { memory, globals: Vec::new(), clock_nanos: 0 };
        Snapshot::take(image, &Limits::default()).unwrap()
    }

    /// Grows as a task does, and checks all that it can reach before it writes to some of that.
    fn run_task(snapshot: &Snapshot, contents: &[u8], size: usize, stride: usize) {
        prepare(snapshot).unwrap();
        let mut lent = Lent::prepared(contents.len()).unwrap();
        lent.grow(size).unwrap();
        let (start, rest) =
            lent.memory.as_mut().unwrap().pages.bytes().split_at_mut(contents.len());
        assert!(start == contents && rest.iter().all(|&byte| byte == 0));
        assert!(start.len() + rest.len() < size + 2 * MIB);
        start.iter_mut().chain(rest).step_by(stride).for_each(|byte| *byte = 0xff);
    }

    fn reaches() -> Vec<usize> {
        SPARES.with_borrow(|spares| spares.iter().map(|spare| spare.ever_opened).collect())
    }

    #[test]
    fn a_task_sees_nothing_of_those_before_it() {
        for size in [MIB, 5 * MIB, 17 * MIB] {
            let mut contents = vec![0; size];
            (contents[70_000], contents[size / 2]) = (1, 2);
            let snapshot = snapshot_of(&contents);
            for (growth, stride) in [(9, 30_001), (0, 50_000), (4, 999), (13, 70_001), (1, 4096)] {
                run_task(&snapshot, &contents, size + growth * MIB, stride);
            }
        }
    }

    #[test]
    fn only_tasks_of_one_snapshot_share_a_memory() {
        let contents = vec![3; MIB];
        let (first, second) = (snapshot_of(&contents), snapshot_of(&contents));
        run_task(&first, &contents, 8 * MIB, 9999);
        for (snapshot, reached) in [(&first, 8 * MIB), (&second, MIB)] {
            run_task(snapshot, &contents, MIB, 9999);
            assert_eq!(reaches(), [reached]);
        }
    }

    #[test]
    fn an_instance_that_was_not_prepared_gets_no_spare() {
        let contents = vec![3; MIB];
        run_task(&snapshot_of(&contents), &contents, MIB, 9999);
        assert!(Lent::prepared(MIB).is_err());
    }

    #[test]
    fn actions_that_take_turns_each_keep_a_small_memory() {
        let contents = [vec![1; MIB], vec![2; MIB]];
        let [first, second] = contents.each_ref().map(|contents| snapshot_of(contents));
        run_task(&first, &contents[0], 2 * MIB, 9999);
        run_task(&second, &contents[1], 3 * MIB, 9999);
        run_task(&first, &contents[0], MIB, 9999);
        assert_eq!(reaches(), [3 * MIB, 2 * MIB]);

        for _ in 0..=MOST_OTHERS {
            run_task(&snapshot_of(&contents[0]), &contents[0], MIB, 9999);
        }
        assert_eq!(reaches(), [MIB; MOST_OTHERS + 1]);
    }
}
