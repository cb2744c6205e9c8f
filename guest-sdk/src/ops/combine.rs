//! Operators that put several RDDs together with no shuffle.

use std::iter::repeat;
use std::rc::Rc;

use wisk_abi::Narrow;

use crate::blocking::memory::{Allowance, weigh};
use crate::lineage::Lineage;
use crate::task::{self, Label};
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
        let label = Label::here("union");
        let matters = |rdd: &Rdd<T>| !matches!(rdd.num_partitions(), Ok(0));
        let parents: Vec<_> = rdds.into_iter().filter(matters).collect();
        let layout = parents.first().and_then(|first| first.lineage().layout.clone());
        let shared = layout.filter(|layout| {
            let mut layouts = parents.iter().map(|parent| parent.lineage().layout.as_ref());
            layouts.all(|other| other.is_some_and(|other| layout.same_as(other)))
        });
        if shared.is_some() {
            let links = parents.iter().map(|parent| parent.link(Narrow::OneToOne)).collect();
            let lineage = Lineage::new(label, parents[0].width(), links).with_layout(shared);
            return Rdd::new(lineage, move |partition| {
                let mut parents = parents.clone().into_iter();
                Ok(Records::rounds(move || Ok(parents.next().map(|next| next.open(partition)))))
            });
        }
        let (mut starts, mut links, mut total) = (Vec::new(), Vec::new(), 0u32);
        for parent in &parents {
            starts.push(total);
            links.push(parent.link(Narrow::Offset(total)));
            total = total.saturating_add(parent.lineage().partitions);
        }
        Rdd::new(Lineage::new(label, total as usize, links), move |partition| {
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
        self.zip_as(Label::here("zip"), other, |mut left, mut right| {
            std::iter::from_fn(move || match (left.next(), right.next()) {
                (Some(left), Some(right)) => Some((left, right)),
                (None, None) => None,
                _ => task::or_fail(Err(Error::invalid(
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
        self.zip_as(Label::here("zip_partitions"), other, f)
    }

    fn zip_as<U: 'static, I: IntoIterator<Item: 'static, IntoIter: 'static>>(
        &self,
        label: Label,
        other: &Rdd<U>,
        f: impl Fn(Records<T>, Records<U>) -> I + Send + Sync + 'static,
    ) -> Rdd<I::Item> {
        let (ours, theirs) = (self.width(), other.width());
        let links = vec![self.link(Narrow::OneToOne), other.link(Narrow::OneToOne)];
        let lineage = Lineage::new(label, ours, links).require(
            ours == theirs,
            format_args!(
                "the RDDs must have the same number of partitions, not {ours} and {theirs}"
            ),
        );
        let other = other.clone();
        self.derive(lineage, move |partition, records| {
            Records::streaming(f(records, other.open(partition)).into_iter())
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
        let links = vec![self.link(Narrow::Quotient(across)), other.link(Narrow::Remainder)];
        let partitions = self.width().saturating_mul(other.width());
        let (left, right) = (self.clone(), other.clone());
        Rdd::new(Lineage::new(Label::here("cartesian"), partitions, links), move |partition| {
            let (left, right) = (left.open(partition / across), right.clone());
            Ok(match hold(right.open(partition % across)) {
                Some((held, allowance)) => {
                    let copies = move || {
                        let held = held.clone();
                        (0..held.len()).map(move |index| held[index].clone())
                    };
                    left.flattened(move |record| repeat(record).zip(copies())).keeping(allowance)
                }
                // Too large to hold, so it is computed again for each record, as in Spark.
                None => left.flattened(move |it| repeat(it).zip(right.open(partition % across))),
            })
        })
    }
}

/// All the records, if they fit in memory.
fn hold<T: Data>(mut records: Records<T>) -> Option<(Rc<Vec<T>>, Allowance)> {
    records.peek();
    let (mut held, mut allowance, mut weight) = (Vec::new(), Allowance::new(), 0);
    for record in records {
        weight += weigh(&record);
        if weight > allowance.limit {
            return None;
        }
        held.push(record);
    }
    allowance.hold(weight);
    Some((Rc::new(held), allowance))
}
