//! A stand-in for HAProxy's Data Plane API, version 3, that reconfigures a real HAProxy.
//!
//! It keeps the real one's awkward habits: a server that it adds at run time stays in maintenance,
//! reloads come later, and a write must name the configuration's current version.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post, put};
use axum::{Json, Router};
use tokio::runtime::Runtime;
use wisk_tests::{Cluster, Value, json};

/// `admin:p@ss`.
const AUTHORIZATION: &str = "Basic YWRtaW46cEBzcw==";
const RELOAD_DELAY: Duration = Duration::from_millis(700);

pub struct DataPlane {
    port: u16,
    api: Arc<Api>,
    _runtime: Runtime,
}

struct Api {
    cluster: Arc<Cluster>,
    /// As the real one does when the backend has a `default-server`.
    queues_reloads: bool,
    base_config: String,
    config: Mutex<Config>,
}

#[derive(Default)]
struct Config {
    version: u64,
    /// What follows `server NAME`.
    servers: BTreeMap<String, String>,
    version_conflicts: u32,
    needs_reload: bool,
}

type Shared = State<Arc<Api>>;
type Parameters = Query<HashMap<String, String>>;
type Answer = Result<StatusCode, (StatusCode, Json<Value>)>;

impl DataPlane {
    pub fn start(cluster: Arc<Cluster>, queues_reloads: bool) -> Self {
        let base_config = fs::read_to_string(cluster.haproxy.config()).unwrap();
        let api = Arc::new(Api { cluster, queues_reloads, base_config, config: Mutex::default() });
        let routes = Router::new()
            .route("/configuration/version", get(version))
            .route("/configuration/backends/wisk/servers", post(add))
            .route("/configuration/backends/wisk/servers/{name}", delete(remove))
            .route("/runtime/backends/wisk/servers", get(list))
            .route("/runtime/backends/wisk/servers/{name}", put(set_state));
        let app = Router::new()
            .nest("/v3/services/haproxy", routes)
            .layer(middleware::from_fn(authenticate))
            .with_state(api.clone());

        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(axum::serve(listener, app).into_future());
        runtime.spawn(reload_when_needed(api.clone()));
        Self { port, api, _runtime: runtime }
    }

    pub fn url(&self) -> String {
        format!("http://admin:p%40ss@127.0.0.1:{}", self.port)
    }

    /// How many servers the configuration file has.
    pub fn configured(&self) -> usize {
        self.api.lock().servers.len()
    }

    pub fn version_conflicts(&self) -> u32 {
        self.api.lock().version_conflicts
    }
}

impl Api {
    fn lock(&self) -> MutexGuard<'_, Config> {
        self.config.lock().unwrap()
    }

    fn write(&self, parameters: &Parameters, change: impl FnOnce(&mut Config) -> Answer) -> Answer {
        let mut config = self.lock();
        let Some(version) = parameters.get("version") else {
            return refuse(StatusCode::BAD_REQUEST, "version or transaction not specified");
        };
        if *version != config.version.to_string() {
            config.version_conflicts += 1;
            return refuse(StatusCode::CONFLICT, "version mismatch");
        }
        let status = change(&mut config)?;
        config.version += 1;
        config.needs_reload |= status == StatusCode::ACCEPTED;
        let lines = config.servers.iter().map(|(name, rest)| format!("    server {name} {rest}\n"));
        let text = self.base_config.clone() + &lines.collect::<String>();
        fs::write(self.cluster.haproxy.config(), text).unwrap();
        Ok(status)
    }
}

fn refuse(status: StatusCode, message: &str) -> Answer {
    Err((status, Json(json!({ "code": status.as_u16(), "message": message }))))
}

async fn authenticate(request: Request, next: Next) -> Response {
    if request.headers().get("authorization").is_some_and(|value| value == AUTHORIZATION) {
        next.run(request).await
    } else {
        refuse(StatusCode::UNAUTHORIZED, "invalid password").into_response()
    }
}

async fn reload_when_needed(api: Arc<Api>) {
    loop {
        tokio::time::sleep(RELOAD_DELAY).await;
        let mut config = api.lock();
        if std::mem::take(&mut config.needs_reload) {
            api.cluster.haproxy.reload();
        }
    }
}

async fn version(State(api): Shared) -> String {
    let mut config = api.lock();
    let version = config.version;
    // At first, somebody else writes straight after each read.
    config.version += u64::from(config.version_conflicts < 3);
    format!("{version}\n")
}

async fn add(State(api): Shared, parameters: Parameters, Json(server): Json<Value>) -> Answer {
    let name = server["name"].as_str().unwrap();
    let check = if server["check"] == "enabled" { "check" } else { "" };
    let rest = format!("{}:{} {check}", server["address"].as_str().unwrap(), server["port"]);
    api.write(&parameters, |config| {
        if config.servers.contains_key(name) {
            return refuse(StatusCode::CONFLICT, "object already exists");
        }
        let is_running = !api.queues_reloads
            && api
                .cluster
                .haproxy
                .command(&format!("add server wisk/{name} {rest}"))
                .contains("registered");
        config.servers.insert(name.to_owned(), rest);
        Ok(if is_running { StatusCode::CREATED } else { StatusCode::ACCEPTED })
    })
}

async fn remove(State(api): Shared, Path(name): Path<String>, parameters: Parameters) -> Answer {
    api.write(&parameters, |config| match config.servers.remove(&name) {
        Some(_) => Ok(StatusCode::ACCEPTED),
        None => refuse(StatusCode::NOT_FOUND, "missing object"),
    })
}

async fn list(State(api): Shared) -> Json<Vec<Value>> {
    let _no_reload = api.lock();
    let servers = api.cluster.haproxy.list().into_iter().map(|server| {
        json!({
            "name": server.name,
            "address": server.address.ip(),
            "port": server.address.port(),
            "admin_state": if server.in_maintenance { "maint" } else { "ready" },
            "operational_state": if server.is_up { "up" } else { "down" },
        })
    });
    Json(servers.collect())
}

async fn set_state(
    State(api): Shared,
    Path(name): Path<String>,
    Json(body): Json<Value>,
) -> Answer {
    let _no_reload = api.lock();
    let command = format!("set server wisk/{name} state {}", body["admin_state"].as_str().unwrap());
    match api.cluster.haproxy.command(&command).trim() {
        "" => Ok(StatusCode::OK),
        message => refuse(StatusCode::NOT_FOUND, message),
    }
}
