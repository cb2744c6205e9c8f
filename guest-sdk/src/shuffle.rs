//! Moving records between partitions.

use std::sync::Arc;

use wisk_abi::{NarrowMapping, Request, ShuffleId, TASK_OUTPUT};

use crate::frames::{self, FRAME_BYTES, RecordFrameWriter};
use crate::host::HostStream;
use crate::lineage::{self, Lineage, LineageDependency, ShuffleDependency};
use crate::task::{self, OperatorLabel};
use crate::{AnyPartitioner, Data, Error, Partitioner, Rdd, Records, Result, job};

/// An operator's input, in the partitions that the operator needs.
pub(crate) enum OperatorInput<T> {
    InPlace(Rdd<T>),
    Shuffled(Arc<ShuffleDependency>),
}

impl<T: Data> OperatorInput<T> {
    /// `router` is given an input partition's index, and returns the function that picks each
    /// record's reducer.
    pub fn shuffled<R: FnMut(&T) -> usize>(
        label: OperatorLabel,
        input: &Rdd<T>,
        reducers: usize,
        router: impl Fn(u32) -> R + Send + Sync + 'static,
    ) -> Self {
        let parent = input.lineage().clone();
        let input = input.clone();
        let write = Box::new(move |partition| {
            let (mut route, mut writers) = (router(partition), ShuffleWriters::new(reducers));
            for batch in input.open(partition).batches() {
                batch
                    .into_iter()
                    .try_for_each(|record| writers.get(route(&record))?.push(&record))?;
            }
            writers.finish()
        });
        Self::Shuffled(Arc::new(ShuffleDependency {
            id: ShuffleId(lineage::next_id()),
            label,
            parent,
            write: Some(write),
        }))
    }

    pub fn dependency(&self) -> LineageDependency {
        match self {
            Self::InPlace(rdd) => rdd.dependency(NarrowMapping::OneToOne),
            Self::Shuffled(shuffle) => LineageDependency::Shuffle(shuffle.clone()),
        }
    }

    pub fn open(&self, partition: u32) -> Result<Records<T>> {
        match self {
            Self::InPlace(rdd) => Ok(rdd.open(partition)),
            Self::Shuffled(shuffle) => {
                let request = Request::ReadShuffle { shuffle: shuffle.id, reducer: partition };
                HostStream::open(&request).map(frames::read_input)
            }
        }
    }
}

impl<K: Data, V: Data> OperatorInput<(K, V)> {
    /// Shuffles `input`, unless it already has an equal partitioner.
    pub fn partitioned_by(
        label: OperatorLabel,
        input: &Rdd<(K, V)>,
        partitioner: &AnyPartitioner<K>,
    ) -> Self {
        if input.partitioner().as_ref() == Some(partitioner) {
            return Self::InPlace(input.clone());
        }
        Self::by_key(label, input, partitioner)
    }

    pub fn by_key(
        label: OperatorLabel,
        input: &Rdd<(K, V)>,
        partitioner: &AnyPartitioner<K>,
    ) -> Self {
        let partitioner = partitioner.clone();
        Self::shuffled(label, input, partitioner.num_partitions(), move |_| {
            let partitioner = partitioner.clone();
            move |(key, _): &(K, V)| partitioner.partition(key)
        })
    }

    /// Makes the RDD that applies `transform` to each partition of this input, which `partitioner`
    /// has partitioned.
    pub fn into_rdd<U: 'static>(
        self,
        label: OperatorLabel,
        partitioner: &AnyPartitioner<K>,
        transform: impl Fn(Records<(K, V)>) -> Result<Records<U>> + Send + Sync + 'static,
    ) -> Rdd<U> {
        let lineage = partitioned_lineage(label, partitioner, vec![self.dependency()]);
        Rdd::new(lineage, move |partition| transform(self.open(partition)?))
    }
}

/// The lineage of an RDD that `partitioner` has partitioned.
pub(crate) fn partitioned_lineage<K: 'static>(
    label: OperatorLabel,
    partitioner: &AnyPartitioner<K>,
    dependencies: Vec<LineageDependency>,
) -> Lineage {
    Lineage::with_requested_partitions(label, partitioner.num_partitions(), dependencies)
        .with_partitioner(partitioner.erased_partitioner())
}

/// A map task's writers. A reducer that gets no record costs no buffer and no frame.
struct ShuffleWriters {
    reducers: usize,
    frame_bytes: usize,
    /// For each reducer up to the greatest so far: 0, or its writer's number + 1.
    numbers: Vec<u32>,
    writers: Vec<RecordFrameWriter>,
}

impl ShuffleWriters {
    fn new(reducers: usize) -> Self {
        // With very many reducers, frames shrink so that all the buffers fit.
        let share = job::info().memory_bytes / 16 / reducers.max(1) as u64;
        let frame_bytes = share.min(FRAME_BYTES as u64) as usize;
        Self { reducers, frame_bytes, numbers: Vec::new(), writers: Vec::new() }
    }

    #[inline(always)]
    fn get(&mut self, reducer: usize) -> Result<&mut RecordFrameWriter> {
        let number = match self.numbers.get(reducer) {
            Some(&number) if number > 0 => number,
            _ => self.add(reducer)?,
        };
        Ok(&mut self.writers[number as usize - 1])
    }

    #[cold]
    fn add(&mut self, reducer: usize) -> Result<u32> {
        if reducer >= self.reducers {
            let reducers = self.reducers;
            let message =
                format!("the partitioner chose partition {reducer}, but has only {reducers}");
            return Err(Error::invalid(message));
        }
        self.writers.push(RecordFrameWriter::for_channel(
            TASK_OUTPUT,
            reducer as u32,
            self.frame_bytes,
        ));
        self.numbers.resize(self.numbers.len().max(reducer + 1), 0);
        self.numbers[reducer] = self.writers.len() as u32;
        Ok(self.numbers[reducer])
    }

    fn finish(mut self) -> Result<()> {
        self.writers.iter_mut().try_for_each(|writer| writer.flush().map(task::add_records_out))
    }
}
