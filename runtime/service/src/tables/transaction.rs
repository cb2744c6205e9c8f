//! A save's transaction, and how anyone learns later whether it committed.
//!
//! Postgres remembers the outcome of each transaction by its id, so wisk keeps no table there.

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_postgres::error::SqlState;
use wisk_abi::Fault;
use wisk_abi::data::table::{SqlColumn, TableSave};
use wisk_data::{ResourceMeter, Transaction};
use wisk_engine::FaultCode;

use super::error::Result;
use super::session::{DatabaseServer, POLL_INTERVAL, Session};
use super::write;

/// How long a session may take to end after it was terminated.
const TERMINATE_TIMEOUT: Duration = Duration::from_secs(30);

/// A save that is reported must outlast a crash, even where the server's default is otherwise.
const BEGIN: &str = "begin isolation level read committed;
    select set_config('synchronous_commit', 'on', true)
    where current_setting('synchronous_commit') = 'off'";

pub(super) struct SaveTransaction {
    session: Session,
    id: String,
}

impl SaveTransaction {
    pub fn begin(server: &Arc<DatabaseServer>, meter: &Arc<dyn ResourceMeter>) -> Result<Self> {
        let session = Session::open(server, meter)?;
        session.execute(BEGIN)?;
        let id = session.row("select pg_current_xact_id()::text", &[])?.get(0);
        // After a crash, Postgres gives out again each id above the last one in its log. So a later
        // transaction writes to the log, with an empty message that changes no table.
        let flush =
            format!("{BEGIN}; select pg_logical_emit_message(true, 'wisk', ''::text); commit");
        Session::open(server, meter)?.execute(&flush)?;
        // The server must not have restarted between the two.
        session.execute("select")?;
        Ok(Self { session, id })
    }
}

impl Transaction for SaveTransaction {
    fn id(&self) -> &str {
        &self.id
    }

    fn load(&mut self, save: &TableSave, columns: &[SqlColumn], rows: &mut dyn Read) -> Result<()> {
        write::load(&self.session, save, columns, rows)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.session.execute("commit")
    }
}

pub(super) fn abort_unless_committed(session: &Session, id: &str) -> Result<bool> {
    let (name, start) = (session.connection_name(), Instant::now());
    while start.elapsed() < TERMINATE_TIMEOUT {
        let ask = "select pg_xact_status($1::text::xid8)";
        let row = match session.try_wait_briefly(session.client.query_one(ask, &[&id]))? {
            Ok(row) => row,
            // The id is in the future: this is a replica that was promoted before it heard of it.
            Err(error) if error.code() == Some(&SqlState::INVALID_PARAMETER_VALUE) => {
                return Ok(false);
            }
            Err(error) => return Err(session.fault(&error)),
        };
        match row.get(0) {
            Some("committed") => return Ok(true),
            Some("aborted") => return Ok(false),
            Some(_) => {
                let end = "select pg_terminate_backend(pid) from pg_stat_activity
                    where backend_xid = $1::text::xid8::xid";
                let ended = session.try_wait_briefly(session.client.execute(end, &[&id]))?;
                ended.map_err(|error| session.fault(&error))?;
                std::thread::sleep(POLL_INTERVAL);
            }
            None => {
                let message =
                    format!("`{name}` no longer knows whether transaction {id} committed");
                return Err(Fault::new(FaultCode::DatabaseError, message));
            }
        }
    }
    Err(Fault::new(
        FaultCode::Io,
        format!("transaction {id} at `{name}` was told to end, and is still open"),
    ))
}
