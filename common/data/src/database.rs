//! The databases that the operator has configured, and the operations that wisk needs from one.

use std::io::Read;
use std::sync::Arc;

use wisk_abi::data::table::{PartitionRead, ReadPlan, SqlColumn, TableRead, TableSave};
use wisk_abi::{Fault, FaultCode};

use crate::grant::AccessGrant;
use crate::{FrameSource, ResourceMeter, path};

/// Each call opens a session of its own, and gives up once `meter` says that it must stop.
pub trait Database: Send + Sync {
    /// Plans a read. Its database snapshot stays valid until the returned guard is dropped.
    fn open_read(
        &self,
        read: &TableRead,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<(ReadPlan, Box<dyn Send>), Fault>;

    fn read_partition(
        &self,
        partition: &PartitionRead,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<Box<dyn FrameSource>, Fault>;

    /// Fails if the save cannot succeed whatever its rows are. Returns the table's columns.
    fn check_save(
        &self,
        save: &TableSave,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<Vec<SqlColumn>, Fault>;

    /// Starts a transaction, which holds no lock yet.
    fn begin(&self, meter: &Arc<dyn ResourceMeter>) -> Result<Box<dyn Transaction>, Fault>;

    /// Ends a transaction if it is still open, and says whether it committed.
    fn abort_unless_committed(
        &self,
        transaction_id: &str,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<bool, Fault>;
}

/// An open transaction, which rolls back when dropped.
pub trait Transaction {
    /// The id for [`Database::abort_unless_committed`]. No other transaction gets it, even after a crash.
    fn id(&self) -> &str;

    /// Writes `rows` to the table as the save's mode says. A read error from `rows` wraps a
    /// [`Fault`].
    fn load(
        &mut self,
        save: &TableSave,
        columns: &[SqlColumn],
        rows: &mut dyn Read,
    ) -> Result<(), Fault>;

    /// After an error, only [`Database::abort_unless_committed`] can say whether it committed.
    fn commit(self: Box<Self>) -> Result<(), Fault>;
}

/// A database, with its name and the tenants that may use it.
#[derive(Clone)]
pub struct Connection {
    pub(crate) name: String,
    pub(crate) grant: AccessGrant,
    pub(crate) database: Arc<dyn Database>,
}

impl Connection {
    /// Reads `NAME=URL`, then optionally `:ro` and any number of `:tenant=NAME`. No error quotes
    /// the setting, which may hold a password.
    pub fn parse(
        setting: &str,
        open: impl FnOnce(&str, &str) -> Result<Arc<dyn Database>, String>,
    ) -> Result<Self, Fault> {
        let (name, rest) = setting
            .split_once('=')
            .filter(|(name, rest)| path::is_plain_name(name) && !rest.is_empty())
            .ok_or_else(|| invalid("a connection is not NAME=URL[:ro][:tenant=NAME]".into()))?;
        let (url, grant) = AccessGrant::split_off(rest);
        let database = open(name, url)
            .map_err(|reason| invalid(format!("the connection `{name}` is wrong: {reason}")))?;
        Ok(Self { name: name.to_owned(), grant, database })
    }
}

pub(crate) fn invalid(message: String) -> Fault {
    Fault::new(FaultCode::InvalidConnection, message)
}
