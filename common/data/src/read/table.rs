//! A sandbox's reads of tables. Each holds a session of its database while its stream is open.

use std::sync::Arc;

use wisk_abi::data::table::{PartitionRead, TableRead};
use wisk_abi::{Fault, FaultCode};

use crate::error::{Result, abi_misuse};
use crate::{FrameSource, Roots, SandboxIdentity};

/// So that one job cannot take all of a server's sessions.
const MAX_OPEN_READS: usize = 32;

/// Limits a sandbox's open reads. Each holds a clone, so the `Arc`'s count is their number.
#[derive(Clone, Default)]
pub(crate) struct TableReads(Arc<()>);

impl TableReads {
    pub fn open(
        &self,
        roots: &Roots,
        caller: &SandboxIdentity,
        read: &TableRead,
    ) -> Result<Box<dyn FrameSource>> {
        if caller.ledger.is_none() {
            return Err(abi_misuse("only the driver can start to read a table"));
        }
        self.counted(|| {
            let database = &roots.connection(&read.connection)?.database;
            let (plan, _snapshot) = database.open_read(read, &caller.meter)?;
            Ok(Box::new(PlanSource {
                json: serde_json::to_vec(&plan).map_err(abi_misuse)?,
                _snapshot,
            }))
        })
    }

    pub fn partition(
        &self,
        roots: &Roots,
        caller: &SandboxIdentity,
        partition: &PartitionRead,
    ) -> Result<Box<dyn FrameSource>> {
        let database = &roots.connection(&partition.read.connection)?.database;
        self.counted(|| database.read_partition(partition, &caller.meter))
    }

    fn counted(
        &self,
        open: impl FnOnce() -> Result<Box<dyn FrameSource>>,
    ) -> Result<Box<dyn FrameSource>> {
        if Arc::strong_count(&self.0) > MAX_OPEN_READS {
            let message = format!(
                "a sandbox may have {MAX_OPEN_READS} reads of tables open; \
                 drop the RDDs that are no longer needed"
            );
            return Err(Fault::new(FaultCode::StreamLimit, message));
        }
        Ok(Box::new(CountedSource { source: open()?, _count: self.clone() }))
    }
}

struct CountedSource {
    source: Box<dyn FrameSource>,
    _count: TableReads,
}

impl FrameSource for CountedSource {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        self.source.read(buffer)
    }
}

struct PlanSource {
    json: Vec<u8>,
    _snapshot: Box<dyn Send>,
}

impl FrameSource for PlanSource {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let length = self.json.len();
        if let Some(destination) = buffer.get_mut(..length) {
            destination.copy_from_slice(&std::mem::take(&mut self.json));
        }
        Ok(length)
    }
}
