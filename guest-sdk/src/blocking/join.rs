//! A hash join that holds the right side and streams the left.
//!
//! A right side that does not fit is split into buckets by key, along with the left. A bucket that
//! splitting does not shrink has a hot key: it is held a chunk at a time, and its left side is read
//! once for each chunk.

use std::cell::RefCell;
use std::iter::{once, repeat};
use std::rc::Rc;

use super::memory::{Allowance, weigh};
use super::table::{AHEAD, Lead, SLOT_BYTES, Table, scatter};
use crate::frames::Spill;
use crate::records::Pace;
use crate::{Data, Key, Records, Result};

/// Which rows a join gives, and as what.
#[derive(Clone, Copy)]
pub(crate) struct Kind<F> {
    pub matches: bool,
    pub lone_left: bool,
    pub lone_right: bool,
    pub row: F,
}

pub(crate) trait Row<V, W, R>:
    Fn(Option<V>, Option<W>) -> R + Copy + Send + Sync + 'static
{
}

impl<V, W, R, F: Fn(Option<V>, Option<W>) -> R + Copy + Send + Sync + 'static> Row<V, W, R> for F {}

/// The right side's values for one key.
struct Matches<W> {
    first: W,
    more: Vec<W>,
    matched: bool,
}

struct Held<K, W> {
    table: Table<K, Matches<W>>,
    _allowance: Allowance,
}

impl<K: Key + Clone, W: Data> Held<K, W> {
    /// Takes as much of `right` as fits, and at least one pair.
    fn load(right: &mut Records<(K, W)>) -> Self {
        right.peek();
        let (mut table, mut allowance, mut weight) = (Table::new(), Allowance::new(), 0);
        let mut leads = [Lead::default(); AHEAD];
        while weight <= allowance.limit && right.peek().is_some() {
            let pairs = right.at_hand(1);
            table.look_ahead(pairs.as_slice(), &mut leads, |_| false);
            for (&lead, (key, value)) in leads.iter().zip(pairs) {
                weight += weigh(&value);
                match table.follow(&key, lead) {
                    Err(vacancy) => {
                        weight += weigh(&key) + size_of::<Matches<()>>() as u64 + SLOT_BYTES;
                        let matches = Matches { first: value, more: vec![], matched: false };
                        table.insert(vacancy, key, matches);
                    }
                    Ok(entry) => table.entries[entry].1.more.push(value),
                }
                if weight > allowance.limit {
                    break;
                }
            }
        }
        allowance.hold(weight);
        Self { table, _allowance: allowance }
    }

    fn take_unmatched(&mut self) -> impl Iterator<Item = (K, W)> + use<K, W> {
        let entries = std::mem::replace(&mut self.table, Table::new()).entries;
        (entries.into_iter().filter(|(_, matches)| !matches.matched))
            .flat_map(|(key, Matches { first, more, .. })| repeat(key).zip(once(first).chain(more)))
    }
}

struct Bucket<K, V, W> {
    left: Spill<(K, V)>,
    right: Spill<(K, W)>,
    /// Absent if another split would not help.
    next_depth: Option<u32>,
}

/// A bucket whose right side is held a chunk at a time.
struct Chunked<K, V, W> {
    left: Spill<(K, V)>,
    right: Records<(K, W)>,
    matched: Rc<RefCell<Vec<u64>>>,
}

/// Remembers, in a bit for each, which left pairs any chunk has matched.
struct Pass {
    matched: Rc<RefCell<Vec<u64>>>,
    position: usize,
    is_last: bool,
}

impl Pass {
    /// Whether the next left pair is now known to have no match at all.
    fn is_lone(&mut self, matches_now: bool) -> bool {
        let word = &mut self.matched.borrow_mut()[self.position / 64];
        let bit = self.position % 64;
        self.position += 1;
        *word |= u64::from(matches_now) << bit;
        self.is_last && *word >> bit & 1 == 0
    }
}

/// `open_left` is called once the right side is held, so that its operators see what is left.
pub(crate) fn join<K: Key + Clone, V: Data + Clone, W: Data + Clone, R: 'static>(
    open_left: impl FnOnce() -> Result<Records<(K, V)>>,
    mut right: Records<(K, W)>,
    kind: Kind<impl Row<V, W, R>>,
) -> Result<Records<(K, R)>> {
    let held = Held::load(&mut right);
    if right.peek().is_none() {
        return Ok(probe(held, open_left()?, None, kind));
    }
    let mut buckets = split(held, right, open_left, 0)?;
    let mut chunked: Option<Chunked<K, V, W>> = None;
    Ok(Records::rounds(move || {
        let (held, Chunked { left, right, matched }) = match &mut chunked {
            Some(chunked) if !chunked.right.is_spent() => (Held::load(&mut chunked.right), chunked),
            finished => {
                let Some(Bucket { left, right, next_depth }) = buckets.pop() else {
                    return Ok(None);
                };
                let mut right = right.into_records()?;
                let held = Held::load(&mut right);
                if right.peek().is_none() {
                    return Ok(Some(probe(held, left.into_records()?, None, kind)));
                }
                if let Some(depth) = next_depth {
                    buckets.extend(split(held, right, || left.into_records(), depth)?);
                    return Ok(Some(Records::default()));
                }
                let matched = Rc::new(RefCell::new(vec![0; left.len().div_ceil(64)]));
                (held, finished.insert(Chunked { left, right, matched }))
            }
        };
        let pass = Pass { matched: matched.clone(), position: 0, is_last: right.peek().is_none() };
        Ok(Some(probe(held, left.replay()?, Some(pass), kind)))
    }))
}

fn split<K: Key + Clone, V: Data, W: Data>(
    mut held: Held<K, W>,
    right: Records<(K, W)>,
    open_left: impl FnOnce() -> Result<Records<(K, V)>>,
    depth: u32,
) -> Result<Vec<Bucket<K, V, W>>> {
    let rights = scatter(depth, held.take_unmatched().chain(right))?;
    drop(held);
    let half = rights.iter().map(|right| right.len() as u64).sum::<u64>() / 2;
    let buckets = scatter(depth, open_left()?)?.into_iter().zip(rights).map(|(left, right)| {
        Bucket { next_depth: (right.len() as u64 <= half).then_some(depth + 1), left, right }
    });
    Ok(buckets.collect())
}

/// Streams `left` past what is held.
fn probe<K: Key + Clone, V: Data + Clone, W: Data + Clone, R: 'static>(
    mut held: Held<K, W>,
    mut left: Records<(K, V)>,
    mut pass: Option<Pass>,
    Kind { matches, lone_left, lone_right, row }: Kind<impl Row<V, W, R>>,
) -> Records<(K, R)> {
    // A left pair with several matches, its entry, and how many of them are done.
    let mut unfinished: Option<(K, V, usize, usize)> = None;
    let mut lone: Option<Records<(K, W)>> = None;
    let mut pace = Pace::new::<(K, R)>();
    // For the next pairs of the left batch, and which of them are still to come.
    let (mut leads, mut ahead) = (Box::new([Lead::default(); AHEAD]), 0..0);
    Records::new(move |want| {
        let mut rows = Vec::new();
        while rows.is_empty() && (unfinished.is_some() || left.peek().is_some()) {
            let enough = pace.limit(want);
            rows.reserve(enough);
            let table = &mut held.table;
            let fill = |pairs: &mut std::vec::IntoIter<(K, V)>| {
                while rows.len() < enough {
                    if let Some((key, value, entry, done)) = &mut unfinished {
                        let Matches { first, more, .. } = &table.entries[*entry].1;
                        let other = done.checked_sub(1).map_or(first, |index| &more[index]);
                        rows.push((key.clone(), row(Some(value.clone()), Some(other.clone()))));
                        *done += 1;
                        if *done > more.len() {
                            unfinished = None;
                        }
                        continue;
                    }
                    let Some(next) = ahead.next() else {
                        table.look_ahead(pairs.as_slice(), &mut leads, |others| others.matched);
                        ahead = 0..pairs.len().min(AHEAD);
                        if ahead.is_empty() { break } else { continue }
                    };
                    let found = table.follow(&pairs.as_slice()[0].0, leads[next]).ok();
                    let Some((key, value)) = pairs.next() else { break };
                    let is_lone =
                        pass.as_mut().map_or(found.is_none(), |it| it.is_lone(found.is_some()));
                    if let Some(entry) = found.filter(|_| matches) {
                        let others = &mut table.entries[entry].1;
                        others.matched = true;
                        if others.more.is_empty() {
                            rows.push((key, row(Some(value), Some(others.first.clone()))));
                        } else {
                            unfinished = Some((key, value, entry, 0));
                        }
                    } else if is_lone && lone_left {
                        rows.push((key, row(Some(value), None)));
                    }
                }
            };
            pace.watch(|| left.with_batch(fill));
        }
        if rows.is_empty() && lone_right {
            let lone = lone.get_or_insert_with(|| Records::streaming(held.take_unmatched()));
            rows.extend(lone.batch(want).into_iter().map(|(key, it)| (key, row(None, Some(it)))));
        }
        Ok(rows)
    })
}
