//! Actions on numbers.

use serde::{Deserialize, Serialize};

use crate::action_runner::PartitionSelection;
use crate::task::OperatorLabel;
use crate::{Data, Error, Rdd, Result};

/// A primitive integer or float.
pub trait Number: Data + Copy + Default {
    /// The nearest `f64`.
    fn to_f64(self) -> f64;

    /// The sum, unless an integer overflows.
    fn plus(self, other: Self) -> Option<Self>;
}

macro_rules! numbers {
    ($plus:expr => $($type:ty),*) => {$(
        impl Number for $type {
            #[inline]
            fn to_f64(self) -> f64 {
                self as f64
            }

            #[inline]
            fn plus(self, other: Self) -> Option<Self> {
                $plus(self, other)
            }
        }
    )*};
}

numbers!(Self::checked_add => u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
numbers!(|a, b| Some(a + b) => f32, f64);

/// What [`Rdd::stats`] finds. As in Spark, with no numbers the mean is 0, the least is infinity,
/// the greatest is minus infinity and the variances are NaN.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// How many numbers there are.
    pub count: u64,
    /// Their mean.
    pub mean: f64,
    /// The least, or NaN if any is.
    pub min: f64,
    /// The greatest, or NaN if any is.
    pub max: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Stats {
    const EMPTY: Self =
        Self { count: 0, mean: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY, squares: 0.0 };

    fn from_number(number: f64) -> Self {
        Self { count: 1, mean: number, min: number, max: number, squares: 0.0 }
    }

    /// Chan's formula, which loses no precision when the mean is far from 0.
    fn merge(self, other: Self) -> Self {
        if self.count == 0 || other.count == 0 {
            return if self.count == 0 { other } else { self };
        }
        let count = self.count + other.count;
        let (distance, share) = (other.mean - self.mean, other.count as f64 / count as f64);
        let unless_nan =
            |x: f64| if self.min.is_nan() || other.min.is_nan() { f64::NAN } else { x };
        Self {
            count,
            mean: self.mean + distance * share,
            min: unless_nan(self.min.min(other.min)),
            max: unless_nan(self.max.max(other.max)),
            squares: self.squares + other.squares + distance * distance * self.count as f64 * share,
        }
    }

    /// The mean times the count.
    pub fn sum(&self) -> f64 {
        self.mean * self.count as f64
    }

    /// The population variance, which divides by the count.
    pub fn variance(&self) -> f64 {
        self.squares / self.count as f64
    }

    /// The square root of [`variance`](Self::variance).
    pub fn stdev(&self) -> f64 {
        self.variance().sqrt()
    }

    /// The sample variance, which divides by one less than the count.
    pub fn sample_variance(&self) -> f64 {
        self.squares / self.count.saturating_sub(1) as f64
    }

    /// The square root of [`sample_variance`](Self::sample_variance).
    pub fn sample_stdev(&self) -> f64 {
        self.sample_variance().sqrt()
    }
}

/// What [`Rdd::histogram`] finds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// One more than there are buckets.
    pub edges: Vec<f64>,
    /// A bucket includes its lower edge, and the last also its upper.
    pub counts: Vec<u64>,
}

impl<T: Number> Rdd<T> {
    /// The sum; 0 if there are no numbers. An integer's overflow is an error.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(1, 101, 1, 4).sum()?, 5050);
    /// assert!(Context::new().parallelize([200u8, 100], 2).sum().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sum(&self) -> Result<T> {
        let (label, add) = (OperatorLabel::here("sum"), |sum: Option<T>, number| sum?.plus(number));
        self.aggregate_as(label, Some(T::default()), add, |a, b| add(a, b?))?.ok_or_else(|| {
            let name = std::any::type_name::<T>();
            Error::invalid(format!(
                "{label}: the sum overflows `{name}`; map to a wider type first"
            ))
        })
    }

    /// The mean; as in Spark, 0 if there are no numbers.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// assert_eq!(Context::new().range(1, 5, 1, 2).mean()?, 2.5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn mean(&self) -> Result<f64> {
        Ok(self.stats_as(OperatorLabel::here("mean"))?.mean)
    }

    /// The count, mean, extremes and variance, in one pass.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let stats = Context::new().parallelize([1.0, 3.0], 2).stats()?;
    /// assert_eq!((stats.count, stats.mean, stats.max, stats.stdev()), (2, 2.0, 3.0, 1.0));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn stats(&self) -> Result<Stats> {
        self.stats_as(OperatorLabel::here("stats"))
    }

    fn stats_as(&self, label: OperatorLabel) -> Result<Stats> {
        let add = |stats: Stats, number: T| stats.merge(Stats::from_number(number.to_f64()));
        self.aggregate_as(label, Stats::EMPTY, add, Stats::merge)
    }

    /// Counts the numbers in `buckets` equal buckets from the least to the greatest, or in one if
    /// those are equal. There must be a number, and all must be finite. It runs two actions.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let histogram = Context::new().parallelize([0, 1, 3, 4], 2).histogram(2)?;
    /// assert_eq!((histogram.edges, histogram.counts), (vec![0.0, 2.0, 4.0], vec![2, 2]));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn histogram(&self, buckets: usize) -> Result<Histogram> {
        let label = OperatorLabel::here("histogram");
        if buckets == 0 {
            return Err(Error::invalid(format!("{label}: it needs a bucket")));
        }
        let Stats { count, min, max, .. } = self.stats_as(label)?;
        if count == 0 {
            return Err(super::empty_rdd_error(label));
        }
        let span = max - min;
        if !span.is_finite() {
            return Err(Error::invalid(format!("{label}: the numbers run from {min} to {max}")));
        }
        let buckets = if min == max { 1 } else { buckets };
        let lower_edges = (0..buckets).map(|index| min + index as f64 * span / buckets as f64);
        let edges: Vec<f64> = lower_edges.chain([max]).collect();
        Ok(Histogram { counts: self.bucket_counts(label, &edges)?, edges })
    }

    /// Counts the numbers between ascending `edges`. NaNs and numbers outside them are left out.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let numbers = Context::new().parallelize([-1, 0, 5, 10, 100], 2);
    /// assert_eq!(numbers.histogram_with_edges(&[0.0, 10.0, 100.0])?, [2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn histogram_with_edges(&self, edges: &[f64]) -> Result<Vec<u64>> {
        let label = OperatorLabel::here("histogram");
        if edges.len() < 2 || !edges.is_sorted() {
            return Err(Error::invalid(format!("{label}: it needs two or more ascending edges")));
        }
        self.bucket_counts(label, edges)
    }

    fn bucket_counts(&self, label: OperatorLabel, edges: &[f64]) -> Result<Vec<u64>> {
        let buckets = edges.len() - 1;
        let parts = self.run_action_on(label, PartitionSelection::All, |_, numbers| {
            let mut counts = vec![0; buckets];
            for number in
                numbers.map(T::to_f64).filter(|it| (edges[0]..=edges[buckets]).contains(it))
            {
                counts[edges[1..buckets].partition_point(|&edge| edge <= number)] += 1u64;
            }
            Ok(counts.into_iter().enumerate().filter(|&(_, count)| count > 0))
        })?;
        let mut counts = vec![0; buckets];
        parts.into_iter().for_each(|(bucket, count)| counts[bucket] += count);
        Ok(counts)
    }
}
