//! Values that tasks add to and the driver reads.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use wisk_abi::{CacheKey, FaultCode, Request};

use crate::codec::{self, FrameEncoder};
use crate::host::{self, HostStream};
use crate::{Context, Data, Error, Result, lineage, task};

/// What a task, or the computing of one cached partition, has added and not yet sent to the host.
#[derive(Default)]
struct PendingUpdates {
    counters: Vec<(Arc<str>, i64)>,
    values: Vec<(u32, Box<dyn PendingUpdate>)>,
}

thread_local! {
    static PENDING_UPDATES: RefCell<PendingUpdates> = const { RefCell::new(PendingUpdates { counters: Vec::new(), values: Vec::new() }) };
    /// The driver's accumulators, by id.
    static ACCUMULATORS: RefCell<BTreeMap<u32, Weak<dyn MergeUpdates>>> = const { RefCell::new(BTreeMap::new()) };
    static COUNTERS: RefCell<BTreeMap<String, i64>> = const { RefCell::new(BTreeMap::new()) };
}

impl Context {
    /// A named total that appears in the job's status. Counters of one name are the same counter.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let odd = sc.counter("odd");
    /// sc.range(0, 10, 1, 3).for_each(|n| odd.add(n % 2))?;
    /// assert_eq!(odd.value(), 5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn counter(&self, name: &str) -> Counter {
        Counter(name.into())
    }

    /// A value of any type that starts as `start`, and that `merge` adds to. `merge` must be
    /// associative.
    ///
    /// ```
    /// # use wisk_sdk::prelude::*;
    /// let sc = Context::new();
    /// let longest = sc.accumulator(0, usize::max);
    /// sc.parallelize(["a", "abc", "ab"], 2).for_each(|word| longest.add(word.len()))?;
    /// assert_eq!(longest.value(), 3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn accumulator<A: Data + Send>(
        &self,
        start: A,
        merge: impl Fn(A, A) -> A + Send + Sync + 'static,
    ) -> Accumulator<A> {
        let id = lineage::next_id();
        let shared = Arc::new(AccumulatorState {
            id,
            total: Mutex::new(Some(start)),
            merge: Box::new(merge),
        });
        ACCUMULATORS.with_borrow_mut(|accumulators| {
            accumulators.retain(|_, accumulator| accumulator.strong_count() > 0);
            accumulators.insert(id, Arc::downgrade(&shared) as Weak<dyn MergeUpdates>);
        });
        Accumulator(shared)
    }
}

/// A named total. What a task adds counts once, however often the task is tried. Made by
/// [`Context::counter`].
#[derive(Clone, Debug)]
pub struct Counter(Arc<str>);

impl Counter {
    /// Adds `amount`, stopping at the ends of `i64`.
    pub fn add(&self, amount: i64) {
        if task::is_running() {
            return PENDING_UPDATES.with_borrow_mut(
                |PendingUpdates { counters, .. }| match counters
                    .iter_mut()
                    .find(|(name, _)| *name == self.0)
                {
                    Some((_, sum)) => *sum = sum.saturating_add(amount),
                    None => counters.push((self.0.clone(), amount)),
                },
            );
        }
        let total = self.value().saturating_add(amount);
        COUNTERS.with_borrow_mut(|totals| totals.insert(self.0.to_string(), total));
        let added = PendingUpdates { counters: vec![(self.0.clone(), amount)], values: Vec::new() };
        added.send(None).expect("a limit ends the sandbox, and nothing else can fail");
    }

    /// The total of the driver's additions and those of all finished actions.
    pub fn value(&self) -> i64 {
        COUNTERS.with_borrow(|totals| totals.get(&*self.0).copied().unwrap_or(0))
    }
}

/// A value that tasks add to. What a task adds counts once, however often the task is tried. Made
/// by [`Context::accumulator`].
pub struct Accumulator<A>(Arc<AccumulatorState<A>>);

impl<A> Clone for Accumulator<A> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct AccumulatorState<A> {
    id: u32,
    /// Absent only during a merge.
    total: Mutex<Option<A>>,
    merge: Box<dyn Fn(A, A) -> A + Send + Sync>,
}

impl<A> AccumulatorState<A> {
    fn total(&self) -> MutexGuard<'_, Option<A>> {
        self.total.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn merge_into(&self, sum: &mut Option<A>, value: A) {
        *sum = Some(match sum.take() {
            Some(sum) => (self.merge)(sum, value),
            None => value,
        });
    }
}

impl<A: Data + Send> Accumulator<A> {
    /// Merges `value` in.
    pub fn add(&self, value: A) {
        if !task::is_running() {
            return self.0.merge_into(&mut self.0.total(), value);
        }
        PENDING_UPDATES.with_borrow_mut(|PendingUpdates { values, .. }| {
            let known = values.iter_mut().find(|(id, _)| *id == self.0.id);
            match known.and_then(|(_, sum)| (&mut **sum as &mut dyn Any).downcast_mut()) {
                Some(sum) => self.0.merge_into(sum, value),
                None => values.push((self.0.id, Box::new(Some(value)))),
            }
        });
    }

    /// The starting value, merged with the driver's additions and those of all finished actions.
    pub fn value(&self) -> A
    where
        A: Clone,
    {
        self.0.total().clone().expect("an earlier merge panicked")
    }
}

trait PendingUpdate: Any {
    fn encode(&self, frame: &mut FrameEncoder) -> Result<()>;
}

impl<A: Data> PendingUpdate for Option<A> {
    fn encode(&self, frame: &mut FrameEncoder) -> Result<()> {
        self.iter().try_for_each(|value| frame.push(value))
    }
}

trait MergeUpdates {
    fn merge_updates(&self, frame: &[u8]) -> Result<()>;
}

impl<A: Data> MergeUpdates for AccumulatorState<A> {
    fn merge_updates(&self, frame: &[u8]) -> Result<()> {
        let mut values = Vec::new();
        codec::decode(frame, &mut values)?;
        values.into_iter().for_each(|value| self.merge_into(&mut self.total(), value));
        Ok(())
    }
}

impl PendingUpdates {
    /// The body holds, for each accumulator, its id, a length and that many bytes.
    fn send(self, within: Option<CacheKey>) -> Result<()> {
        if self.counters.is_empty() && self.values.is_empty() {
            return Ok(());
        }
        let mut body = Vec::new();
        for (id, value) in self.values {
            let mut frame = FrameEncoder::default();
            value.encode(&mut frame)?;
            body.extend([id, frame.bytes().len() as u32].map(u32::to_le_bytes).as_flattened());
            body.extend(frame.bytes());
        }
        let counters = self.counters.iter().map(|(name, sum)| (name.to_string(), *sum)).collect();
        host::call(&Request::Accumulate { within, counters }, &body)
    }
}

/// Runs `work`, and sends the host what it added. The updates belong to the cached partition
/// `within`, or else to the task, so that the host counts them only once.
pub(crate) fn with_accumulator_scope(
    within: Option<CacheKey>,
    work: &dyn Fn() -> Result<()>,
) -> Result<()> {
    let outer = PENDING_UPDATES.take();
    work()?;
    PENDING_UPDATES.replace(outer).send(within)
}

/// Merges what an action's tasks added into the driver's counters and accumulators.
pub(crate) fn merge_updates(
    updates: Option<HostStream>,
    counters: BTreeMap<String, i64>,
) -> Result<()> {
    COUNTERS.set(counters);
    let Some(updates) = updates else { return Ok(()) };
    let mut body = Vec::new();
    while updates.read(&mut body)? {
        let mut rest = body.as_slice();
        while !rest.is_empty() {
            let (id, frame) = split_update(&mut rest).ok_or_else(|| {
                Error::new(FaultCode::Internal, "an accumulator's update is cut short")
            })?;
            if let Some(accumulator) =
                ACCUMULATORS.with_borrow(|accumulators| accumulators.get(&id)?.upgrade())
            {
                accumulator.merge_updates(frame)?;
            }
        }
    }
    Ok(())
}

fn split_update<'a>(body: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let mut number = || Some(u32::from_le_bytes(body.split_off(..4)?.try_into().ok()?));
    let (id, len) = (number()?, number()?);
    Some((id, body.split_off(..len as usize)?))
}
