//! A hash join that holds the right side and streams the left.
//!
//! A right side that does not fit is split into buckets by key, along with the left. A bucket that
//! splitting does not shrink has a hot key: it is held a chunk at a time, and its left side is read
//! once for each chunk.

use std::cell::RefCell;
use std::iter::{once, repeat};
use std::rc::Rc;

use super::hash_table::{HashTable, LookupHint, PREFETCH_BATCH, SLOT_BYTES, spill_to_buckets};
use super::memory::{MemoryReservation, estimate_size};
use crate::frames::Spill;
use crate::records::BatchSizer;
use crate::{Data, Key, Records, Result};

/// Which rows a join produces, and how each row is built.
#[derive(Clone, Copy)]
pub(crate) struct JoinType<F> {
    pub matches: bool,
    pub keeps_unmatched_left: bool,
    pub keeps_unmatched_right: bool,
    pub make_row: F,
}

pub(crate) trait MakeJoinRow<V, W, R>:
    Fn(Option<V>, Option<W>) -> R + Copy + Send + Sync + 'static
{
}

impl<V, W, R, F: Fn(Option<V>, Option<W>) -> R + Copy + Send + Sync + 'static> MakeJoinRow<V, W, R>
    for F
{
}

/// The right side's values for one key.
struct Matches<W> {
    first: W,
    more: Vec<W>,
    matched: bool,
}

struct BuildSide<K, W> {
    table: HashTable<K, Matches<W>>,
    _reservation: MemoryReservation,
}

impl<K: Key + Clone, W: Data> BuildSide<K, W> {
    /// Loads as much of `right` as fits in memory, and at least one pair.
    fn load(right: &mut Records<(K, W)>) -> Self {
        right.peek();
        let (mut table, mut reservation, mut size_estimate) =
            (HashTable::new(), MemoryReservation::new(), 0);
        let mut hints = [LookupHint::default(); PREFETCH_BATCH];
        while size_estimate <= reservation.limit && right.peek().is_some() {
            let pairs = right.fill_buffer(1);
            table.prefetch(pairs.as_slice(), &mut hints, |_| false);
            for (&hint, (key, value)) in hints.iter().zip(pairs) {
                size_estimate += estimate_size(&value);
                match table.find_with_hint(&key, hint) {
                    Err(vacancy) => {
                        size_estimate +=
                            estimate_size(&key) + size_of::<Matches<()>>() as u64 + SLOT_BYTES;
                        let matches = Matches { first: value, more: vec![], matched: false };
                        table.insert(vacancy, key, matches);
                    }
                    Ok(entry) => table.entries[entry].1.more.push(value),
                }
                if size_estimate > reservation.limit {
                    break;
                }
            }
        }
        reservation.set_used(size_estimate);
        Self { table, _reservation: reservation }
    }

    fn take_unmatched(&mut self) -> impl Iterator<Item = (K, W)> + use<K, W> {
        let entries = std::mem::replace(&mut self.table, HashTable::new()).entries;
        (entries.into_iter().filter(|(_, matches)| !matches.matched))
            .flat_map(|(key, Matches { first, more, .. })| repeat(key).zip(once(first).chain(more)))
    }
}

struct JoinBucket<K, V, W> {
    left: Spill<(K, V)>,
    right: Spill<(K, W)>,
    /// The depth for splitting this bucket again. Absent if another split would not shrink it.
    next_depth: Option<u32>,
}

/// A bucket whose right side is held a chunk at a time.
struct ChunkedJoin<K, V, W> {
    left: Spill<(K, V)>,
    right: Records<(K, W)>,
    matched: Rc<RefCell<Vec<u64>>>,
}

/// One pass over the left side, against one chunk. A bit for each left pair records whether any
/// chunk has matched it.
struct ChunkPass {
    matched: Rc<RefCell<Vec<u64>>>,
    position: usize,
    is_last: bool,
}

impl ChunkPass {
    /// Whether the next left pair is now known to have no match at all.
    fn is_unmatched(&mut self, matches_now: bool) -> bool {
        let word = &mut self.matched.borrow_mut()[self.position / 64];
        let bit = self.position % 64;
        self.position += 1;
        *word |= u64::from(matches_now) << bit;
        self.is_last && *word >> bit & 1 == 0
    }
}

/// `open_left` is called only after the right side is loaded, so that the left side's operators see
/// how much memory remains.
pub(crate) fn join<K: Key + Clone, V: Data + Clone, W: Data + Clone, R: 'static>(
    open_left: impl FnOnce() -> Result<Records<(K, V)>>,
    mut right: Records<(K, W)>,
    kind: JoinType<impl MakeJoinRow<V, W, R>>,
) -> Result<Records<(K, R)>> {
    let build_side = BuildSide::load(&mut right);
    if right.peek().is_none() {
        return Ok(probe(build_side, open_left()?, None, kind));
    }
    let mut buckets = split_into_buckets(build_side, right, open_left, 0)?;
    let mut chunked: Option<ChunkedJoin<K, V, W>> = None;
    Ok(Records::concat_lazily(move || {
        let (build_side, ChunkedJoin { left, right, matched }) = match &mut chunked {
            Some(chunked) if !chunked.right.is_exhausted() => {
                (BuildSide::load(&mut chunked.right), chunked)
            }
            finished => {
                let Some(JoinBucket { left, right, next_depth }) = buckets.pop() else {
                    return Ok(None);
                };
                let mut right = right.into_records()?;
                let build_side = BuildSide::load(&mut right);
                if right.peek().is_none() {
                    return Ok(Some(probe(build_side, left.into_records()?, None, kind)));
                }
                if let Some(depth) = next_depth {
                    buckets.extend(split_into_buckets(
                        build_side,
                        right,
                        || left.into_records(),
                        depth,
                    )?);
                    return Ok(Some(Records::default()));
                }
                let matched = Rc::new(RefCell::new(vec![0; left.len().div_ceil(64)]));
                (build_side, finished.insert(ChunkedJoin { left, right, matched }))
            }
        };
        let pass =
            ChunkPass { matched: matched.clone(), position: 0, is_last: right.peek().is_none() };
        Ok(Some(probe(build_side, left.replay()?, Some(pass), kind)))
    }))
}

fn split_into_buckets<K: Key + Clone, V: Data, W: Data>(
    mut build_side: BuildSide<K, W>,
    right: Records<(K, W)>,
    open_left: impl FnOnce() -> Result<Records<(K, V)>>,
    depth: u32,
) -> Result<Vec<JoinBucket<K, V, W>>> {
    let rights = spill_to_buckets(depth, build_side.take_unmatched().chain(right))?;
    drop(build_side);
    let half = rights.iter().map(|right| right.len() as u64).sum::<u64>() / 2;
    let buckets =
        spill_to_buckets(depth, open_left()?)?.into_iter().zip(rights).map(|(left, right)| {
            JoinBucket {
                next_depth: (right.len() as u64 <= half).then_some(depth + 1),
                left,
                right,
            }
        });
    Ok(buckets.collect())
}

/// Looks up each pair of `left` in the build side.
fn probe<K: Key + Clone, V: Data + Clone, W: Data + Clone, R: 'static>(
    mut build_side: BuildSide<K, W>,
    mut left: Records<(K, V)>,
    mut pass: Option<ChunkPass>,
    JoinType { matches, keeps_unmatched_left, keeps_unmatched_right, make_row }: JoinType<
        impl MakeJoinRow<V, W, R>,
    >,
) -> Records<(K, R)> {
    // A left pair with several matches: its key, its value, its entry, and how many matches have
    // been emitted.
    let mut unfinished: Option<(K, V, usize, usize)> = None;
    let mut unmatched_right: Option<Records<(K, W)>> = None;
    let mut sizer = BatchSizer::new::<(K, R)>();
    // Hints for the next pairs of the left batch, and the range of hints that are still unused.
    let (mut hints, mut prefetched) = (Box::new([LookupHint::default(); PREFETCH_BATCH]), 0..0);
    Records::new(move |want| {
        let mut rows = Vec::new();
        while rows.is_empty() && (unfinished.is_some() || left.peek().is_some()) {
            let batch_limit = sizer.limit(want);
            rows.reserve(batch_limit);
            let table = &mut build_side.table;
            let fill = |pairs: &mut std::vec::IntoIter<(K, V)>| {
                while rows.len() < batch_limit {
                    if let Some((key, value, entry, done)) = &mut unfinished {
                        let Matches { first, more, .. } = &table.entries[*entry].1;
                        let other = done.checked_sub(1).map_or(first, |index| &more[index]);
                        rows.push((
                            key.clone(),
                            make_row(Some(value.clone()), Some(other.clone())),
                        ));
                        *done += 1;
                        if *done > more.len() {
                            unfinished = None;
                        }
                        continue;
                    }
                    let Some(next) = prefetched.next() else {
                        table.prefetch(pairs.as_slice(), &mut hints, |others| others.matched);
                        prefetched = 0..pairs.len().min(PREFETCH_BATCH);
                        if prefetched.is_empty() { break } else { continue }
                    };
                    let found = table.find_with_hint(&pairs.as_slice()[0].0, hints[next]).ok();
                    let Some((key, value)) = pairs.next() else { break };
                    let is_unmatched = pass
                        .as_mut()
                        .map_or(found.is_none(), |it| it.is_unmatched(found.is_some()));
                    if let Some(entry) = found.filter(|_| matches) {
                        let others = &mut table.entries[entry].1;
                        others.matched = true;
                        if others.more.is_empty() {
                            rows.push((key, make_row(Some(value), Some(others.first.clone()))));
                        } else {
                            unfinished = Some((key, value, entry, 0));
                        }
                    } else if is_unmatched && keeps_unmatched_left {
                        rows.push((key, make_row(Some(value), None)));
                    }
                }
            };
            sizer.measure(|| left.with_batch(fill));
        }
        if rows.is_empty() && keeps_unmatched_right {
            let unmatched_right = unmatched_right
                .get_or_insert_with(|| Records::from_iterator(build_side.take_unmatched()));
            rows.extend(
                unmatched_right
                    .batch(want)
                    .into_iter()
                    .map(|(key, it)| (key, make_row(None, Some(it)))),
            );
        }
        Ok(rows)
    })
}
