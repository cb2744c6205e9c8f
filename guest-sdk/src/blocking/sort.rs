//! A stable sort of one partition: in memory if it fits, and otherwise by merging spilled runs.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::mem::needs_drop;
use std::ops::ControlFlow;

use super::memory::{MemoryReservation, estimate_size};
use super::prefix_sort::{self, SortEntry};
use crate::frames::Spill;
use crate::order::{Direction, key_prefix};
use crate::walk::{ValuePart, walk};
use crate::{Data, Records, Result, SortKey};

/// Limits memory, since each run in a merge holds a frame and its records.
const MAX_MERGED_RUNS: usize = 64;

pub(crate) fn sort<K: SortKey, V: Data>(
    mut input: Records<(K, V)>,
    direction: Direction,
) -> Result<Records<(K, V)>> {
    if input.peek().is_none() {
        return Ok(input);
    }
    let mut reservation = MemoryReservation::new();
    // Each run with the number of merges that made it. That number never rises towards the end of
    // the list.
    let mut runs: Vec<(Spill<(K, V)>, u32)> = Vec::new();
    loop {
        let (run, size_estimate) = sorted_run(&mut input, reservation.limit, direction);
        if input.peek().is_none() {
            reservation.set_used(size_estimate);
            let last = run.keep_alive(reservation);
            return if runs.is_empty() { Ok(last) } else { merge(runs, last, direction) };
        }
        runs.push((Spill::from_records(run)?, 0));
        while let Some(start) = runs.len().checked_sub(MAX_MERGED_RUNS)
            && let merges = runs[start].1
            && merges == runs[runs.len() - 1].1
        {
            let merged = merge(runs.split_off(start), Records::default(), direction)?;
            runs.push((Spill::from_records(merged)?, merges + 1));
        }
    }
}

/// Sorts as much of `input` as fits in `limit` bytes, and returns it with its estimated size.
fn sorted_run<K: SortKey, V: Data>(
    input: &mut Records<(K, V)>,
    limit: u64,
    direction: Direction,
) -> (Records<(K, V)>, u64) {
    let (mut pairs, mut entries, mut size_estimate) = (Vec::new(), Vec::<SortEntry>::new(), 0);
    for pair in input {
        size_estimate +=
            estimate_size(&pair.0) + estimate_size(&pair.1) + 2 * size_of::<SortEntry>() as u64;
        entries.push((key_prefix(&pair.0, 0), pairs.len() as u32));
        pairs.push(Some(pair));
        if size_estimate > limit {
            break;
        }
    }
    let key = |position: u32| &pairs[position as usize].as_ref().expect("none is taken yet").0;
    prefix_sort::sort(&mut entries, key, direction);
    let mut entries = entries.into_iter();
    let sorted = Records::new(move |want| {
        let next = entries.by_ref().take(want);
        let mut batch = Vec::with_capacity(next.len());
        batch.extend(next.filter_map(|(_, position)| pairs[position as usize].take()));
        prefetch_strings(&batch);
        Ok(batch)
    });
    (sorted, size_estimate)
}

/// Reads the records' strings into the CPU's cache. They lie all over the heap, and in this short
/// loop their cache misses overlap.
#[inline(never)]
fn prefetch_strings<T: Data>(records: &[T]) {
    let mut sum = 0;
    for record in records.iter().filter(|_| needs_drop::<T>()) {
        walk(record, |part| match part {
            ValuePart::Bytes(bytes @ [first, .., last]) => {
                sum ^= first ^ bytes[bytes.len() / 2] ^ last;
                ControlFlow::Continue(())
            }
            ValuePart::Allocation => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        });
    }
    std::hint::black_box(sum);
}

/// The next pair of one run.
struct RunHead<K, V> {
    pair: (K, V),
    run: usize,
    direction: Direction,
}

/// `BinaryHeap` pops the greatest first, so the order is reversed. Of equal keys, the earlier run's
/// comes first.
impl<K: SortKey, V> Ord for RunHead<K, V> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.direction.compare(&other.pair.0, &self.pair.0).then(other.run.cmp(&self.run))
    }
}

impl<K: SortKey, V> PartialOrd for RunHead<K, V> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<K: SortKey, V> PartialEq for RunHead<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<K: SortKey, V> Eq for RunHead<K, V> {}

fn merge<K: SortKey, V: Data>(
    spilled: Vec<(Spill<(K, V)>, u32)>,
    last: Records<(K, V)>,
    direction: Direction,
) -> Result<Records<(K, V)>> {
    let mut runs =
        spilled.into_iter().map(|(run, _)| run.into_records()).collect::<Result<Vec<_>>>()?;
    runs.push(last);
    let mut heads: BinaryHeap<_> = (runs.iter_mut().enumerate())
        .filter_map(|(run, pairs)| Some(RunHead { pair: pairs.next()?, run, direction }))
        .collect();
    Ok(Records::from_iterator(std::iter::from_fn(move || {
        let mut head = heads.peek_mut()?;
        Some(match runs[head.run].next() {
            Some(next) => std::mem::replace(&mut head.pair, next),
            None => PeekMut::pop(head).pair,
        })
    })))
}
