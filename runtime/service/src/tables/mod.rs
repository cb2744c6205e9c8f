//! Users' tables in Postgres, which jobs reach through a `--connection`.

mod catalog;
mod error;
mod read;
mod row_checks;
mod rows;
mod session;
mod transaction;
mod write;

use std::sync::Arc;

use wisk_abi::Fault;
use wisk_abi::data::table::{PartitionRead, ReadPlan, SqlColumn, TableRead, TableSave};
use wisk_data::{Connection, Database, FrameSource, ResourceMeter, Transaction};

use self::session::{DatabaseServer, Session};
use crate::store::ConnectionSettings;

/// Reads the value of a `--connection`. Nothing connects until a job uses it.
pub fn parse_connection(setting: &str) -> Result<Connection, Fault> {
    Connection::parse(setting, |name, url| {
        let (config, tls) =
            ConnectionSettings::resolve(url).map_err(|error| format!("{error:#}"))?;
        Ok(Arc::new(PostgresDatabase(Arc::new(DatabaseServer {
            name: name.to_owned(),
            config,
            tls,
        }))))
    })
}

struct PostgresDatabase(Arc<DatabaseServer>);

impl Database for PostgresDatabase {
    fn open_read(
        &self,
        read: &TableRead,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<(ReadPlan, Box<dyn Send>), Fault> {
        let session = Session::open(&self.0, meter)?;
        Ok((read::plan(&session, read)?, Box::new(session)))
    }

    fn read_partition(
        &self,
        partition: &PartitionRead,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<Box<dyn FrameSource>, Fault> {
        Ok(Box::new(read::partition(Session::open(&self.0, meter)?, partition)?))
    }

    fn check_save(
        &self,
        save: &TableSave,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<Vec<SqlColumn>, Fault> {
        write::check(&Session::open(&self.0, meter)?, save)
    }

    fn begin(&self, meter: &Arc<dyn ResourceMeter>) -> Result<Box<dyn Transaction>, Fault> {
        Ok(Box::new(transaction::SaveTransaction::begin(&self.0, meter)?))
    }

    fn abort_unless_committed(
        &self,
        transaction_id: &str,
        meter: &Arc<dyn ResourceMeter>,
    ) -> Result<bool, Fault> {
        transaction::abort_unless_committed(&Session::open(&self.0, meter)?, transaction_id)
    }
}
