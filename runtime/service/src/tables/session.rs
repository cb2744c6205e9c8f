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
use wisk_data::Meter;
use wisk_engine::FaultCode;

use super::error::{Result, fault};

/// How often a wait looks at whether the sandbox must stop.
pub(super) const POLL: Duration = Duration::from_millis(20);
/// How long a server may be away or full, as during a restart, before that is an error.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const CONNECT_PAUSE: Duration = Duration::from_millis(250);
/// For saying goodbye, or cancelling a statement.
const LAST_MESSAGE: Duration = Duration::from_millis(200);

/// A session waits for tasks, and a value that crosses as text must be read back the same.
const SETTINGS: &str = "set idle_in_transaction_session_timeout = 0; \
    set extra_float_digits = 3; set datestyle = 'ISO'";

pub(super) struct Server {
    /// The connection's.
    pub name: String,
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

/// Dropping it closes it, which rolls its transaction back.
pub(super) struct Session {
    pub client: Client,
    pub meter: Arc<dyn Meter>,
    server: Arc<Server>,
    // After the client, whose end lets the connection say goodbye.
    runtime: SessionRuntime,
}

/// It has no thread, so the socket is read only while the sandbox waits for it.
struct SessionRuntime {
    runtime: Option<Runtime>,
    connection: Option<tokio::task::JoinHandle<Result<(), Error>>>,
}

impl SessionRuntime {
    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("taken only when dropped").block_on(work)
    }

    fn wait<T>(&self, meter: &dyn Meter, work: impl Future<Output = T>) -> Result<T> {
        self.block_on(async {
            let mut work = pin!(work);
            loop {
                meter.check()?;
                if let Ok(outcome) = timeout(POLL, &mut work).await {
                    return Ok(outcome);
                }
            }
        })
    }
}

impl Drop for SessionRuntime {
    fn drop(&mut self) {
        // Inside another runtime it may not block, and only closes the socket.
        if let Some(connection) = self.connection.take()
            && tokio::runtime::Handle::try_current().is_err()
        {
            let _ = self.block_on(async { timeout(LAST_MESSAGE, connection).await });
        }
        // The look-up of a host's name may still be running.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Session {
    pub fn open(server: &Arc<Server>, meter: &Arc<dyn Meter>) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| {
            Fault::new(FaultCode::Io, format!("cannot open a session: {error}"))
        })?;
        let mut runtime = SessionRuntime { runtime: Some(runtime), connection: None };
        let (client, connection) = runtime.wait(&**meter, async {
            let (Server { config, tls, .. }, start) = (&**server, Instant::now());
            loop {
                match config.connect(tls.clone()).await.map_err(|it| fault(&server.name, &it)) {
                    Ok((client, connection)) => return Ok((client, tokio::spawn(connection))),
                    Err(fault)
                        if fault.code == FaultCode::Io && start.elapsed() < CONNECT_PATIENCE =>
                    {
                        tokio::time::sleep(CONNECT_PAUSE).await;
                    }
                    Err(fault) => return Err(fault),
                }
            }
        })??;
        runtime.connection = Some(connection);
        let session = Self { client, meter: meter.clone(), server: server.clone(), runtime };
        session.execute(SETTINGS)?;
        Ok(session)
    }

    pub fn connection_name(&self) -> &str {
        &self.server.name
    }

    pub fn wait<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
        self.try_wait(work)?.map_err(|error| self.fault(&error))
    }

    /// The outer error is the sandbox's reason to stop.
    pub fn try_wait<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.runtime.wait(&*self.meter, work).inspect_err(|_| {
            // Postgres would notice the closed socket only once the statement had ended.
            let (token, tls) = (self.client.cancel_token(), self.server.tls.clone());
            let _ = self
                .runtime
                .block_on(async { timeout(LAST_MESSAGE, token.cancel_query(tls)).await });
        })
    }

    pub fn fault(&self, error: &Error) -> Fault {
        fault(&self.server.name, error)
    }

    /// Any number of statements, so none of them may hold a job's SQL.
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
