//! One session of a database, used from a sandbox's own thread.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Error, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use wisk_abi::Fault;
use wisk_data::ResourceMeter;
use wisk_engine::FaultCode;

use super::error::{Result, fault};

/// How often a wait looks at whether the sandbox must stop.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a server may be away or full, as during a restart, before that is an error.
const CONNECT_RETRY_PERIOD: Duration = Duration::from_secs(10);
const CONNECT_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How long a server that is up may take to open a session or answer a trivial statement.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit on closing a connection, or cancelling a statement.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// The driver's session is idle in a transaction while its tasks run, so it must not time out. The
/// formats make a value that is read as text convert back exactly.
const SETTINGS: &str = "set idle_in_transaction_session_timeout = 0; \
    set extra_float_digits = 3; set datestyle = 'ISO'; set intervalstyle = 'postgres'";

/// Breaks a deadlock that Postgres cannot see: an `alter table` waits for the session that holds the
/// job's snapshot, and the job's next session waits behind that `alter table`.
pub(super) const DRIVER_LOCK_TIMEOUT: &str = "set local lock_timeout = '20s'";

pub(super) struct DatabaseServer {
    /// The name that the operator gave the connection.
    pub name: String,
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

/// Dropping it closes it, which rolls its transaction back.
pub(super) struct Session {
    pub client: Client,
    pub meter: Arc<dyn ResourceMeter>,
    server: Arc<DatabaseServer>,
    // Declared after `client`, so that it is dropped later and can then close the connection
    // cleanly.
    runtime: SessionRuntime,
}

/// A Tokio runtime with no thread of its own, so the socket is read only while the sandbox waits
/// for it.
struct SessionRuntime {
    runtime: Option<Runtime>,
    connection: Option<tokio::task::JoinHandle<Result<(), Error>>>,
}

impl SessionRuntime {
    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("taken only when dropped").block_on(work)
    }

    fn wait<T>(&self, meter: &dyn ResourceMeter, work: impl Future<Output = T>) -> Result<T> {
        self.block_on(async {
            let mut work = pin!(work);
            loop {
                meter.check()?;
                if let Ok(outcome) = timeout(POLL_INTERVAL, &mut work).await {
                    return Ok(outcome);
                }
            }
        })
    }
}

impl Drop for SessionRuntime {
    fn drop(&mut self) {
        // Blocking is not allowed inside another runtime, so there the socket is simply closed.
        if let Some(connection) = self.connection.take()
            && tokio::runtime::Handle::try_current().is_err()
        {
            let _ = self.block_on(async { timeout(CLOSE_TIMEOUT, connection).await });
        }
        // The look-up of a host's name may still be running.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Session {
    pub fn open(server: &Arc<DatabaseServer>, meter: &Arc<dyn ResourceMeter>) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| {
            Fault::new(FaultCode::Io, format!("cannot open a session: {error}"))
        })?;
        let mut runtime = SessionRuntime { runtime: Some(runtime), connection: None };
        let (client, connection) = runtime.wait(&**meter, async {
            let (DatabaseServer { config, tls, .. }, start) = (&**server, Instant::now());
            loop {
                let answer = timeout(ANSWER_TIMEOUT, config.connect(tls.clone())).await;
                let answer = answer.map_err(|_| no_answer(&server.name))?;
                match answer.map_err(|it| fault(&server.name, &it)) {
                    Ok((client, connection)) => return Ok((client, tokio::spawn(connection))),
                    Err(fault)
                        if fault.code == FaultCode::Io
                            && start.elapsed() < CONNECT_RETRY_PERIOD =>
                    {
                        tokio::time::sleep(CONNECT_RETRY_INTERVAL).await;
                    }
                    Err(fault) => return Err(fault),
                }
            }
        })??;
        runtime.connection = Some(connection);
        let session = Self { client, meter: meter.clone(), server: server.clone(), runtime };
        let set = session.try_wait_briefly(session.client.batch_execute(SETTINGS))?;
        set.map_err(|error| session.fault(&error))?;
        Ok(session)
    }

    pub fn connection_name(&self) -> &str {
        &self.server.name
    }

    pub fn wait<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
        self.try_wait(work)?.map_err(|error| self.fault(&error))
    }

    /// Fails only if the sandbox must stop. Any error of `work` is inside the `T`.
    pub fn try_wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.runtime.wait(&*self.meter, work).inspect_err(|_| {
            // Postgres would notice the closed socket only once the statement had ended.
            let (token, tls) = (self.client.cancel_token(), self.server.tls.clone());
            let _ = self
                .runtime
                .block_on(async { timeout(CLOSE_TIMEOUT, token.cancel_query(tls)).await });
        })
    }

    /// Also fails if the server is frozen, for callers that no job's timeout would stop.
    pub fn try_wait_briefly<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let answer = self.try_wait(async { timeout(ANSWER_TIMEOUT, work).await })?;
        answer.map_err(|_| no_answer(&self.server.name))
    }

    pub fn fault(&self, error: &Error) -> Fault {
        fault(&self.server.name, error)
    }

    /// Runs any number of statements, so the text must never include a job's own SQL.
    pub fn execute(&self, statements: &str) -> Result<()> {
        self.wait(self.client.batch_execute(statements))
    }

    pub fn rows(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.wait(self.client.query(sql, parameters))
    }

    pub fn row(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Row> {
        self.wait(self.client.query_one(sql, parameters))
    }
}

fn no_answer(connection: &str) -> Fault {
    let seconds = ANSWER_TIMEOUT.as_secs();
    Fault::new(
        FaultCode::Io,
        format!("the connection `{connection}` gave no answer for {seconds} s"),
    )
}
