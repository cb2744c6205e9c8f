//! Moving records between partitions.

use std::sync::Arc;

use wisk_abi::{Narrow, Request, ShuffleId, TASK_OUTPUT};

use crate::frames::{self, FRAME_BYTES, Writer};
use crate::host::Stream;
use crate::lineage::{self, Lineage, Link, Shuffle};
use crate::task::{self, Label};
use crate::{AnyPartitioner, Data, Error, Partitioner, Rdd, Records, Result, context};

/// An operator's input, in the partitions that the operator needs.
pub(crate) enum Feed<T> {
    InPlace(Rdd<T>),
    Shuffled(Arc<Shuffle>),
}

impl<T: Data> Feed<T> {
    /// `router` is given an input partition's index, and makes what picks each record's reducer.
    pub fn shuffled<R: FnMut(&T) -> usize>(
        label: Label,
        input: &Rdd<T>,
        reducers: usize,
        router: impl Fn(u32) -> R + Send + Sync + 'static,
    ) -> Self {
        let parent = input.lineage().clone();
        let input = input.clone();
        let write = Box::new(move |partition| {
            let (mut route, mut outputs) = (router(partition), Outputs::new(reducers));
            for batch in input.open(partition).batches() {
                batch
                    .into_iter()
                    .try_for_each(|record| outputs.get(route(&record))?.push(&record))?;
            }
            outputs.finish()
        });
        Self::Shuffled(Arc::new(Shuffle {
            id: ShuffleId(lineage::next_id()),
            label,
            parent,
            write: Some(write),
        }))
    }

    pub fn link(&self) -> Link {
        match self {
            Self::InPlace(rdd) => rdd.link(Narrow::OneToOne),
            Self::Shuffled(shuffle) => Link::Shuffle(shuffle.clone()),
        }
    }

    pub fn open(&self, partition: u32) -> Result<Records<T>> {
        match self {
            Self::InPlace(rdd) => Ok(rdd.open(partition)),
            Self::Shuffled(shuffle) => {
                let request = Request::ReadShuffle { shuffle: shuffle.id, reducer: partition };
                Stream::open(&request).map(frames::read_input)
            }
        }
    }
}

impl<K: Data, V: Data> Feed<(K, V)> {
    /// Shuffles `input`, unless an equal partitioner has placed it already.
    pub fn placed(label: Label, input: &Rdd<(K, V)>, partitioner: &AnyPartitioner<K>) -> Self {
        if input.partitioner().as_ref() == Some(partitioner) {
            return Self::InPlace(input.clone());
        }
        Self::by_key(label, input, partitioner)
    }

    pub fn by_key(label: Label, input: &Rdd<(K, V)>, partitioner: &AnyPartitioner<K>) -> Self {
        let partitioner = partitioner.clone();
        Self::shuffled(label, input, partitioner.num_partitions(), move |_| {
            let partitioner = partitioner.clone();
            move |(key, _): &(K, V)| partitioner.partition(key)
        })
    }

    /// The RDD that `transform` makes of each of the partitions that `partitioner` gave this feed.
    pub fn into_rdd<U: 'static>(
        self,
        label: Label,
        partitioner: &AnyPartitioner<K>,
        transform: impl Fn(Records<(K, V)>) -> Result<Records<U>> + Send + Sync + 'static,
    ) -> Rdd<U> {
        let lineage = placed_by(label, partitioner, vec![self.link()]);
        Rdd::new(lineage, move |partition| transform(self.open(partition)?))
    }
}

/// The lineage of an RDD whose keys `partitioner` has placed.
pub(crate) fn placed_by<K: 'static>(
    label: Label,
    partitioner: &AnyPartitioner<K>,
    links: Vec<Link>,
) -> Lineage {
    Lineage::regrouped(label, partitioner.num_partitions(), links).with_layout(partitioner.layout())
}

/// A map task's writers. A reducer that gets no record costs no buffer and no frame.
struct Outputs {
    reducers: usize,
    frame_bytes: usize,
    /// For each reducer up to the greatest so far: 0, or its writer's number + 1.
    numbers: Vec<u32>,
    writers: Vec<Writer>,
}

impl Outputs {
    fn new(reducers: usize) -> Self {
        // With very many reducers, frames shrink so that all the buffers fit.
        let share = context::job().memory_bytes / 16 / reducers.max(1) as u64;
        let frame_bytes = share.min(FRAME_BYTES as u64) as usize;
        Self { reducers, frame_bytes, numbers: Vec::new(), writers: Vec::new() }
    }

    #[inline(always)]
    fn get(&mut self, reducer: usize) -> Result<&mut Writer> {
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
        self.writers.push(Writer::for_channel(TASK_OUTPUT, reducer as u32, self.frame_bytes));
        self.numbers.resize(self.numbers.len().max(reducer + 1), 0);
        self.numbers[reducer] = self.writers.len() as u32;
        Ok(self.numbers[reducer])
    }

    fn finish(mut self) -> Result<()> {
        self.writers.iter_mut().try_for_each(|writer| writer.flush().map(task::count_out))
    }
}
