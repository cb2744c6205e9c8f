//! Sends the list of a stage's input blocks to each worker once, rather than with every task.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use wisk_abi::{Fault, ShuffleId};

use crate::scheduler::BlockRef;

/// Each shuffle's blocks, in map order.
pub(crate) type ShuffleLocations = Vec<(ShuffleId, Vec<BlockRef>)>;

/// A list this short is sent with each task, which costs less than fetching it.
const MAX_INLINE_BLOCKS: usize = 64;
/// About how many stages a worker may run at once.
const MAX_CACHED_LISTS: usize = 16;

/// On the driver's worker: the lists that running tasks refer to by number.
#[derive(Default)]
pub(crate) struct PublishedLocations(Mutex<PublishedLists>);

#[derive(Default)]
struct PublishedLists {
    last: u64,
    lists: Vec<(u64, Weak<ShuffleLocations>)>,
}

impl PublishedLocations {
    /// Takes a long list out of a task, and returns it with its number. The number stays valid for
    /// as long as the caller keeps the list.
    pub fn take_from(
        &self,
        task: &mut Arc<ShuffleLocations>,
    ) -> Option<(u64, Arc<ShuffleLocations>)> {
        if task.iter().map(|(_, blocks)| blocks.len()).sum::<usize>() <= MAX_INLINE_BLOCKS {
            return None;
        }
        let locations = std::mem::take(task);
        let PublishedLists { last, lists } = &mut *self.0.lock();
        let known = lists.iter().find(|(_, list)| list.as_ptr() == Arc::as_ptr(&locations));
        let number = known.map(|(number, _)| *number).unwrap_or_else(|| {
            *last += 1;
            lists.retain(|(_, list)| list.strong_count() > 0);
            lists.push((*last, Arc::downgrade(&locations)));
            *last
        });
        Some((number, locations))
    }

    pub fn get(&self, wanted: u64) -> Option<Arc<ShuffleLocations>> {
        self.0.lock().lists.iter().find(|(number, _)| *number == wanted)?.1.upgrade()
    }
}

/// On another worker: the lists that it has fetched, the latest first.
#[derive(Default)]
pub(crate) struct CachedLocations(futures::lock::Mutex<VecDeque<(u64, Arc<ShuffleLocations>)>>);

impl CachedLocations {
    pub async fn get(
        &self,
        wanted: u64,
        fetch: impl Future<Output = Result<Arc<ShuffleLocations>, Fault>>,
    ) -> Result<Arc<ShuffleLocations>, Fault> {
        let mut lists = self.0.lock().await;
        if let Some((_, list)) = lists.iter().find(|(number, _)| *number == wanted) {
            return Ok(Arc::clone(list));
        }
        let list = fetch.await?;
        lists.push_front((wanted, Arc::clone(&list)));
        lists.truncate(MAX_CACHED_LISTS);
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::blocks::BlockId;
    use crate::peer::wire::encode;
    use crate::scheduler::ExecutorId;

    #[test]
    fn a_thousand_reducers_of_ten_thousand_maps_get_their_list_in_one_message() {
        let block = |map| BlockRef { executor: ExecutorId(1), block: BlockId(map) };
        let stage = Arc::new(vec![(ShuffleId(0), (0..10_000).map(block).collect())]);
        let (driver, worker) = (PublishedLocations::default(), CachedLocations::default());
        let fetches = Cell::new(0);
        for _ in 0..1000 {
            let mut in_task = Arc::clone(&stage);
            let (number, _kept) = driver.take_from(&mut in_task).unwrap();
            assert!(encode(&(in_task, number)).unwrap().len() < 20);
            let fetch = async {
                fetches.set(fetches.get() + 1);
                Ok(driver.get(number).unwrap())
            };
            let received = futures::executor::block_on(worker.get(number, fetch)).unwrap();
            assert!(Arc::ptr_eq(&received, &stage));
        }
        assert_eq!(fetches.get(), 1);
    }
}
