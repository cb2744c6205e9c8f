//! One partition's records, as they flow through a task.

use crate::Result;
use crate::failure::or_fail_task;
use crate::task::{self, OperatorLabel};

/// Enough records to make a dynamic call negligible, and few enough to stay in the CPU's cache.
pub(crate) const BATCH_SIZE: usize = 1024;

type BatchSource<T> = Box<dyn FnMut(usize) -> Result<Vec<T>>>;

/// The records of one partition, computed as they are asked for.
///
/// [`Rdd::map_partitions`](crate::Rdd::map_partitions) and its kin hand one to their closure.
pub struct Records<T> {
    reader: Option<BatchSource<T>>,
    label: Option<OperatorLabel>,
    /// What is left of the last batch.
    buffer: std::vec::IntoIter<T>,
    /// How many to ask for when iterated. It starts small, as the caller may want only a few.
    next_batch_size: usize,
}

impl<T> Default for Records<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for Records<T> {
    fn from(records: Vec<T>) -> Self {
        Self { reader: None, label: None, buffer: records.into_iter(), next_batch_size: 1 }
    }
}

impl<T> Records<T> {
    /// `reader` is told how many records are wanted, at least one. It may return more or fewer,
    /// but none only at the end, after which it is dropped. Its error fails the task.
    pub(crate) fn new(reader: impl FnMut(usize) -> Result<Vec<T>> + 'static) -> Self {
        Self { reader: Some(Box::new(reader)), ..Self::default() }
    }

    pub(crate) fn from_iterator(mut records: impl Iterator<Item = T> + 'static) -> Self {
        let mut sizer = BatchSizer::new::<T>();
        Self::new(move |want| {
            let want = sizer.limit(want);
            let mut batch = Vec::with_capacity(
                records.size_hint().1.map_or(0, |max_records| max_records.min(want)),
            );
            sizer.measure(|| batch.extend(records.by_ref().take(want)));
            Ok(batch)
        })
    }

    /// Concatenates the parts that `next_part` returns. A part is dropped before the next is made.
    pub(crate) fn concat_lazily(
        mut next_part: impl FnMut() -> Result<Option<Self>> + 'static,
    ) -> Self
    where
        T: 'static,
    {
        let mut part = Self::default();
        Self::new(move |want| {
            loop {
                let batch = part.batch(want);
                if !batch.is_empty() {
                    return Ok(batch);
                }
                let Some(next) = next_part()? else { return Ok(batch) };
                part = next;
            }
        })
    }

    /// Keeps `resource` until the last record has been read.
    pub(crate) fn keep_alive<R: 'static>(mut self, resource: R) -> Self
    where
        T: 'static,
    {
        Self::new(move |want| {
            let _kept = &resource;
            Ok(self.batch(want))
        })
    }

    /// Names the operator to blame for a failure, unless the records already have a label from an
    /// earlier operator.
    pub(crate) fn set_label(&mut self, label: OperatorLabel) {
        self.label.get_or_insert(label);
    }

    /// About `want` records; none only at the end.
    pub(crate) fn batch(&mut self, want: usize) -> Vec<T> {
        if self.buffer.len() > 0 {
            return self.buffer.by_ref().take(want).collect();
        }
        self.read_batch(want)
    }

    /// The rest of the records, in full batches.
    pub(crate) fn batches(mut self) -> impl Iterator<Item = Vec<T>> {
        std::iter::from_fn(move || Some(self.batch(BATCH_SIZE)).filter(|batch| !batch.is_empty()))
    }

    /// The buffered records, after reading about `want` more if there were none. Empty only at the
    /// end.
    #[inline]
    pub(crate) fn fill_buffer(&mut self, want: usize) -> &mut std::vec::IntoIter<T> {
        if self.buffer.len() == 0 {
            // The old batch is freed first, so that the new one reuses its memory.
            self.buffer = Default::default();
            self.buffer = self.read_batch(want).into_iter();
        }
        &mut self.buffer
    }

    /// Lends `work` the buffered records, as a local that can stay in registers.
    #[inline(always)]
    pub(crate) fn with_batch<R>(
        &mut self,
        work: impl FnOnce(&mut std::vec::IntoIter<T>) -> R,
    ) -> R {
        let mut batch = std::mem::take(&mut self.buffer);
        let result = work(&mut batch);
        self.buffer = batch;
        result
    }

    /// Whether a read has found the end.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.reader.is_none() && self.buffer.len() == 0
    }

    pub(crate) fn peek(&mut self) -> Option<&T> {
        self.fill_buffer(BATCH_SIZE).as_slice().first()
    }

    #[inline]
    fn read_batch(&mut self, want: usize) -> Vec<T> {
        let Some(reader) = &mut self.reader else { return Vec::new() };
        let outer = task::enter_operator(self.label);
        let batch = or_fail_task(reader(want));
        task::leave_operator(outer);
        if batch.is_empty() {
            self.reader = None;
        }
        batch
    }

    #[inline(never)]
    fn next_from_new_batch(&mut self) -> Option<T> {
        let want = self.next_batch_size;
        self.next_batch_size = BATCH_SIZE.min(want * 2);
        self.fill_buffer(want).next()
    }
}

impl<T> Iterator for Records<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.buffer.next().or_else(|| self.next_from_new_batch())
    }

    fn fold<A, F: FnMut(A, T) -> A>(self, start: A, mut step: F) -> A {
        self.batches().fold(start, |state, batch| batch.into_iter().fold(state, &mut step))
    }
}

impl<T> std::iter::FusedIterator for Records<T> {}

/// Keeps batches short where a closure makes large records, so that a batch fits in memory.
pub(crate) struct BatchSizer {
    max_records: usize,
    growing: bool,
}

impl BatchSizer {
    /// How much one batch may add to the sandbox's memory.
    const MAX_GROWTH_BYTES: u64 = 4 << 20;

    pub fn new<T>() -> Self {
        let owns_memory = std::mem::needs_drop::<T>();
        Self { max_records: if owns_memory { 1 } else { BATCH_SIZE }, growing: owns_memory }
    }

    pub fn limit(&self, want: usize) -> usize {
        want.min(self.max_records)
    }

    /// Never inlined, to keep a closure's locals out of the frames that a deep lineage stacks up.
    #[inline(never)]
    pub fn measure<R>(&mut self, make_batch: impl FnOnce() -> R) -> R {
        let before = crate::host::memory_size();
        let batch = make_batch();
        // A batch of one record says nothing about records' size, since the first call may also
        // build state that is kept.
        if crate::host::memory_size() - before > Self::MAX_GROWTH_BYTES && self.max_records > 1 {
            *self = Self { max_records: self.max_records / 2, growing: false };
        } else if self.growing {
            self.max_records = BATCH_SIZE.min(self.max_records * 2);
        }
        batch
    }
}
