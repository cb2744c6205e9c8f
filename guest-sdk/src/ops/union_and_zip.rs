//! Operators that put several RDDs together with no shuffle.

use std::iter::repeat;
use std::rc::Rc;

use wisk_abi::NarrowMapping;

use crate::blocking::memory::{MemoryReservation, estimate_size};
use crate::failure::or_fail_task;
use crate::lineage::Lineage;
use crate::task::OperatorLabel;
use crate::{Context, Data, Error, Rdd, Records};

impl Context {
    /// As [`Rdd::union`], for any number of RDDs.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// assert_eq!(sc.union((1..4).map(|n| sc.range(0, n, 1, 1))).collect()?, [0, 0, 1, 0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn union<T: 'static>(&self, rdds: impl IntoIterator<Item = Rdd<T>>) -> Rdd<T> {
        let label = OperatorLabel::here("union");
        let matters = |rdd: &Rdd<T>| !matches!(rdd.num_partitions(), Ok(0));
        let parents: Vec<_> = rdds.into_iter().filter(matters).collect();
        let erased_partitioner =
            parents.first().and_then(|first| first.lineage().erased_partitioner.clone());
        let shared = erased_partitioner.filter(|erased_partitioner| {
            let mut layouts =
                parents.iter().map(|parent| parent.lineage().erased_partitioner.as_ref());
            layouts.all(|other| other.is_some_and(|other| erased_partitioner.equals_erased(other)))
        });
        if shared.is_some() {
            let dependencies =
                parents.iter().map(|parent| parent.dependency(NarrowMapping::OneToOne)).collect();
            let lineage = Lineage::new(label, parents[0].partition_count(), dependencies)
                .with_partitioner(shared);
            return Rdd::new(lineage, move |partition| {
                let mut parents = parents.clone().into_iter();
                Ok(Records::concat_lazily(move || {
                    Ok(parents.next().map(|next| next.open(partition)))
                }))
            });
        }
        let (mut starts, mut dependencies, mut total) = (Vec::new(), Vec::new(), 0u32);
        for parent in &parents {
            starts.push(total);
            dependencies.push(parent.dependency(NarrowMapping::Offset(total)));
            total = total.saturating_add(parent.lineage().partitions);
        }
        Rdd::new(Lineage::new(label, total as usize, dependencies), move |partition| {
            let parent = starts.partition_point(|&start| start <= partition) - 1;
            Ok(parents[parent].open(partition - starts[parent]))
        })
    }
}

impl<T: 'static> Rdd<T> {
    /// This RDD's partitions and then `other`'s, with duplicates kept. If both have the same
    /// partitioner, it is kept and the partitions are joined in pairs.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// assert_eq!(sc.range(0, 2, 1, 2).union(&sc.range(1, 3, 1, 1)).collect()?, [0, 1, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn union(&self, other: &Self) -> Self {
        Context::new().union([self.clone(), other.clone()])
    }

    /// Pairs records by position. The RDDs must have as many partitions as each other, and as many
    /// records in each.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let pairs = sc.range(0, 2, 1, 2).zip(&sc.parallelize(['a', 'b'], 2));
    /// assert_eq!(pairs.collect()?, [(0, 'a'), (1, 'b')]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zip<U: 'static>(&self, other: &Rdd<U>) -> Rdd<(T, U)> {
        self.zip_as(OperatorLabel::here("zip"), other, |mut left, mut right| {
            std::iter::from_fn(move || match (left.next(), right.next()) {
                (Some(left), Some(right)) => Some((left, right)),
                (None, None) => None,
                _ => or_fail_task(Err(Error::invalid(
                    "zipped partitions must have the same number of records, but these differ",
                ))),
            })
        })
    }

    /// Replaces each pair of partitions with what `f` gives for them. The RDDs must have as many
    /// partitions as each other.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let both = sc.range(0, 2, 1, 2).zip_partitions(&sc.range(5, 9, 1, 2), Iterator::chain);
    /// assert_eq!(both.collect()?, [0, 5, 6, 1, 7, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zip_partitions<U: 'static, I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        other: &Rdd<U>,
        f: impl Fn(Records<T>, Records<U>) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        self.zip_as(OperatorLabel::here("zip_partitions"), other, f)
    }

    fn zip_as<U: 'static, I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        label: OperatorLabel,
        other: &Rdd<U>,
        f: impl Fn(Records<T>, Records<U>) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        let (ours, theirs) = (self.partition_count(), other.partition_count());
        let dependencies = vec![
            self.dependency(NarrowMapping::OneToOne),
            other.dependency(NarrowMapping::OneToOne),
        ];
        let lineage = Lineage::new(label, ours, dependencies).require(
            ours == theirs,
            format_args!(
                "the RDDs must have the same number of partitions, not {ours} and {theirs}"
            ),
        );
        let other = other.clone();
        self.derive(lineage, move |partition, records| {
            Records::from_iterator(f(records, other.open(partition)).into_iter())
        })
    }

    /// Pairs every record with every record of `other`, in a partition for each pair of partitions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let pairs = sc.range(0, 2, 1, 1).cartesian(&sc.parallelize(['a', 'b'], 1));
    /// assert_eq!(pairs.collect()?, [(0, 'a'), (0, 'b'), (1, 'a'), (1, 'b')]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cartesian<U: Data + Clone>(&self, other: &Rdd<U>) -> Rdd<(T, U)>
    where
        T: Clone,
    {
        let across = other.lineage().partitions;
        let dependencies = vec![
            self.dependency(NarrowMapping::Quotient(across)),
            other.dependency(NarrowMapping::Remainder),
        ];
        let partitions = self.partition_count().saturating_mul(other.partition_count());
        let (left, right) = (self.clone(), other.clone());
        Rdd::new(
            Lineage::new(OperatorLabel::here("cartesian"), partitions, dependencies),
            move |partition| {
                let (left, right) = (left.open(partition / across), right.clone());
                Ok(match buffer_if_fits(right.open(partition % across)) {
                    Some((held, reservation)) => {
                        let copies = move || {
                            let held = held.clone();
                            (0..held.len()).map(move |index| held[index].clone())
                        };
                        left.flat_map_records(move |record| repeat(record).zip(copies()))
                            .keep_alive(reservation)
                    }
                    // The right partition does not fit in memory, so it is computed again for each
                    // left record, as in Spark.
                    None => left
                        .flat_map_records(move |it| repeat(it).zip(right.open(partition % across))),
                })
            },
        )
    }
}

/// All the records, if they fit in memory.
fn buffer_if_fits<T: Data>(mut records: Records<T>) -> Option<(Rc<Vec<T>>, MemoryReservation)> {
    records.peek();
    let (mut held, mut reservation, mut size_estimate) = (Vec::new(), MemoryReservation::new(), 0);
    for record in records {
        size_estimate += estimate_size(&record);
        if size_estimate > reservation.limit {
            return None;
        }
        held.push(record);
    }
    reservation.set_used(size_estimate);
    Some((Rc::new(held), reservation))
}
