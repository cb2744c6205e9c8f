//! Which partition a key belongs to.

use std::any::Any;
use std::hash::Hash;
use std::sync::Arc;

use crate::Rdd;
use crate::hash::key_hash;
use crate::lineage::{ErasedPartitioner, Lineage, PartitionerEq};

/// Assigns keys to partitions. RDDs whose partitioners are equal join without a shuffle.
///
/// Wherever an operator takes one, a plain number means a [`HashPartitioner`] of that size.
///
/// ```
/// # use wisk_sdk::prelude::*;
/// #[derive(PartialEq)]
/// struct Parity;
///
/// impl Partitioner<u32> for Parity {
///     fn num_partitions(&self) -> usize {
///         2
///     }
///     fn partition(&self, key: &u32) -> usize {
///         *key as usize % 2
///     }
/// }
///
/// let pairs = Context::new().parallelize([(1, 'a'), (2, 'b'), (3, 'c')], 3);
/// assert_eq!(pairs.partition_by(Parity).keys().glom().collect()?, [vec![2], vec![1, 3]]);
/// # Ok::<(), Error>(())
/// ```
pub trait Partitioner<K>: PartialEq + Send + Sync + 'static {
    /// How many partitions there are.
    fn num_partitions(&self) -> usize;

    /// A number below [`num_partitions`](Self::num_partitions) that is the same for equal keys.
    fn partition(&self, key: &K) -> usize;
}

/// Spreads keys by a fixed hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashPartitioner(usize);

impl HashPartitioner {
    /// One with this many partitions.
    pub fn new(partitions: usize) -> Self {
        Self(partitions)
    }
}

impl<K: Hash + 'static> Partitioner<K> for HashPartitioner {
    fn num_partitions(&self) -> usize {
        self.0
    }

    #[inline]
    fn partition(&self, key: &K) -> usize {
        self.0.partition(key)
    }
}

impl<K: Hash + 'static> Partitioner<K> for usize {
    fn num_partitions(&self) -> usize {
        *self
    }

    #[inline]
    fn partition(&self, key: &K) -> usize {
        // The high half, because a reducer's table is indexed by the low half.
        (((key_hash(key) >> 32) * *self as u64) >> 32) as usize
    }
}

/// A partitioner of any type, as [`Rdd::partitioner`] returns it.
pub struct AnyPartitioner<K>(Arc<dyn DynPartitioner<K>>);

/// [`Partitioner`] as a trait object.
trait DynPartitioner<K>: Any + Send + Sync {
    fn partition_count(&self) -> usize;
    fn partition_for_key(&self, key: &K) -> usize;
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<K, P: Partitioner<K>> DynPartitioner<K> for P {
    fn partition_count(&self) -> usize {
        self.num_partitions()
    }

    fn partition_for_key(&self, key: &K) -> usize {
        self.partition(key)
    }

    fn equals(&self, other: &dyn Any) -> bool {
        match (hash_partition_count(self), hash_partition_count(other)) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => other.downcast_ref() == Some(self),
        }
    }
}

fn hash_partition_count(partitioner: &dyn Any) -> Option<usize> {
    let named = partitioner.downcast_ref().map(|HashPartitioner(width)| width);
    named.or(partitioner.downcast_ref()).copied()
}

impl<K: 'static> AnyPartitioner<K> {
    pub(crate) fn new(partitioner: impl Partitioner<K>) -> Self {
        match (&partitioner as &dyn Any).downcast_ref::<Self>() {
            Some(wrapped) => wrapped.clone(),
            None => Self(Arc::new(partitioner)),
        }
    }

    fn from_lineage(lineage: &Lineage) -> Option<Self> {
        (&**lineage.erased_partitioner.as_ref()? as &dyn Any).downcast_ref().cloned()
    }

    /// Spark's rule: the existing partitioner with the most partitions, unless an input has ten
    /// times as many.
    pub(crate) fn default_for(inputs: &[&Lineage]) -> Self
    where
        K: Hash,
    {
        let largest = inputs.iter().map(|input| input.partitions as usize).max().unwrap_or(0);
        // Reversed, so that the first input wins a tie.
        let existing = inputs.iter().rev().filter_map(|input| Self::from_lineage(input));
        existing
            .max_by_key(Self::num_partitions)
            .filter(|partitioner| largest / 10 < partitioner.num_partitions())
            .unwrap_or_else(|| Self::new(largest))
    }

    pub(crate) fn erased_partitioner(&self) -> Option<ErasedPartitioner> {
        Some(Arc::new(self.clone()))
    }
}

impl<K> Clone for AnyPartitioner<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: 'static> PartialEq for AnyPartitioner<K> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (*self.0).equals(&*other.0)
    }
}

impl<K: 'static> Partitioner<K> for AnyPartitioner<K> {
    fn num_partitions(&self) -> usize {
        (*self.0).partition_count()
    }

    #[inline]
    fn partition(&self, key: &K) -> usize {
        (*self.0).partition_for_key(key)
    }
}

impl<K: 'static> PartitionerEq for AnyPartitioner<K> {
    fn equals_erased(&self, other: &ErasedPartitioner) -> bool {
        (&**other as &dyn Any).downcast_ref() == Some(self)
    }
}

impl<K: 'static, V: 'static> Rdd<(K, V)> {
    /// The partitioner that placed the keys, if one is known to have.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let placed = Context::new().parallelize([(1, 2)], 1).partition_by(4);
    /// assert_eq!(placed.partitioner().map(|known| known.num_partitions()), Some(4));
    /// assert!(placed.map(|pair| pair).partitioner().is_none());
    /// ```
    pub fn partitioner(&self) -> Option<AnyPartitioner<K>> {
        AnyPartitioner::from_lineage(self.lineage())
    }
}
