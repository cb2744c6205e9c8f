//! A stand-in for HAProxy's Data Plane API, version 3.0, that reconfigures a real HAProxy.
//! It is not the real server, and shows only what was read in that server's source:
//!
//! - A write to the file must name its current version, and a reload follows later.
//! - A failed reload puts the last working file back, and is not tried again.
//! - A server that is added at run time stays in maintenance, and has no health checks.
//! - A server that the running HAProxy lacks is answered with 500.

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
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::Cluster;

/// `admin:p@ss`.
const AUTHORIZATION: &str = "Basic YWRtaW46cEBzcw==";
const RELOAD_DELAY: Duration = Duration::from_millis(700);

pub struct DataPlaneStandIn {
    url: String,
    api: Arc<Api>,
    _runtime: Runtime,
}

struct Api {
    cluster: Arc<Cluster>,
    base_config: String,
    config: Mutex<Config>,
}

#[derive(Default)]
struct Config {
    version: u64,
    /// What follows `server NAME`.
    servers: BTreeMap<String, String>,
    last_working_servers: BTreeMap<String, String>,
    version_conflicts: u32,
    /// The outcome of each reload so far. A reload's id is its index.
    reloads: Vec<Result<(), String>>,
    needs_reload: bool,
    holds_reloads: bool,
    reload_error: Option<String>,
}

type Shared = State<Arc<Api>>;
type Parameters = Query<HashMap<String, String>>;

impl DataPlaneStandIn {
    /// It adds `server` lines to the end of HAProxy's configuration as that is now.
    pub fn start(cluster: Arc<Cluster>) -> Self {
        let base_config = fs::read_to_string(cluster.haproxy.config()).unwrap();
        let api = Arc::new(Api { cluster, base_config, config: Mutex::default() });
        let routes = Router::new()
            .route("/configuration/version", get(version))
            .route("/configuration/backends/wisk/servers", post(add_to_file))
            .route("/configuration/backends/wisk/servers/{name}", delete(delete_from_file))
            .route("/reloads/{id}", get(reload_status))
            .route("/runtime/backends/wisk/servers", get(list).post(add_at_run_time))
            .route("/runtime/backends/wisk/servers/{name}", put(set_state));
        let app = Router::new()
            .nest("/v3/services/haproxy", routes)
            .layer(middleware::from_fn(authenticate))
            .with_state(api.clone());

        let (runtime, url) = crate::http_server::serve(app);
        runtime.spawn(reload_when_needed(api.clone()));
        Self { url, api, _runtime: runtime }
    }

    /// For `--proxy`.
    pub fn url(&self) -> String {
        self.url.replace("://", "://admin:p%40ss@")
    }

    /// How many servers the configuration file has.
    pub fn configured(&self) -> usize {
        self.api.lock().servers.len()
    }

    pub fn version_conflicts(&self) -> u32 {
        self.api.lock().version_conflicts
    }

    /// How many reloads have been tried.
    pub fn reloads(&self) -> usize {
        self.api.lock().reloads.len()
    }

    /// Keeps queued reloads waiting, as a long `reload_delay` would.
    pub fn hold_reloads(&self, hold: bool) {
        self.api.lock().holds_reloads = hold;
    }

    /// Makes the reload command fail with this output, or with `None` work again.
    pub fn fail_reloads(&self, output: Option<&str>) {
        self.api.lock().reload_error = output.map(str::to_owned);
    }

    /// Reloads now, as another client of the API may have it do.
    pub fn reload(&self) {
        self.api.reload(&mut self.api.lock()).unwrap();
    }
}

impl Api {
    fn lock(&self) -> MutexGuard<'_, Config> {
        self.config.lock().unwrap()
    }

    /// Locks the file for a write, if the request names its version.
    fn lock_version(&self, parameters: &Parameters) -> Option<MutexGuard<'_, Config>> {
        let mut config = self.lock();
        let is_current = parameters["version"] == config.version.to_string();
        config.version_conflicts += u32::from(!is_current);
        is_current.then_some(config)
    }

    fn write_file(&self, config: &mut Config) {
        config.version += 1;
        let lines = config.servers.iter().map(|(name, rest)| format!("    server {name} {rest}\n"));
        let text = self.base_config.clone() + &lines.collect::<String>();
        fs::write(self.cluster.haproxy.config(), text).unwrap();
    }

    fn reload(&self, config: &mut Config) -> Result<(), String> {
        let outcome = config.reload_error.clone().map_or(Ok(()), Err);
        if outcome.is_ok() {
            self.cluster.haproxy.reload();
            config.last_working_servers = config.servers.clone();
        } else {
            config.servers = config.last_working_servers.clone();
            self.write_file(config);
        }
        config.needs_reload = false;
        config.reloads.push(outcome.clone());
        outcome
    }

    /// Gives HAProxy's reply.
    fn add_server(&self, server: &Value) -> String {
        let (name, rest) = server_line(server);
        self.cluster.haproxy.command(&format!("add server wisk/{name} {rest}"))
    }
}

/// A server's name, and what follows that in HAProxy's own syntax.
fn server_line(server: &Value) -> (String, String) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut rest = format!("{}:{}", text(&server["address"]), server["port"]);
    for (field, value) in server.as_object().unwrap() {
        rest += &match field.as_str() {
            "name" | "address" | "port" => continue,
            "check" | "ssl" | "check-ssl" if value == "enabled" => format!(" {field}"),
            "ssl_cafile" => format!(" ca-file {}", text(value)),
            "inter" | "fall" | "rise" | "on-marked-down" | "pool_max_conn" | "pool_purge_delay"
            | "verify" | "verifyhost" => format!(" {} {}", field.replace('_', "-"), text(value)),
            _ => panic!("the stand-in does not know a server's `{field}`"),
        };
    }
    (text(&server["name"]), rest)
}

fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "code": status.as_u16(), "message": message }))).into_response()
}

fn version_mismatch() -> Response {
    refuse(StatusCode::CONFLICT, "version mismatch")
}

fn queue_reload(config: &mut Config) -> Response {
    config.needs_reload = true;
    (StatusCode::ACCEPTED, [("Reload-ID", config.reloads.len().to_string())]).into_response()
}

async fn authenticate(request: Request, next: Next) -> Response {
    if request.headers().get("authorization").is_some_and(|value| value == AUTHORIZATION) {
        next.run(request).await
    } else {
        refuse(StatusCode::UNAUTHORIZED, "invalid password")
    }
}

async fn reload_when_needed(api: Arc<Api>) {
    loop {
        tokio::time::sleep(RELOAD_DELAY).await;
        let mut config = api.lock();
        if config.needs_reload && !config.holds_reloads {
            // Clients learn of a failure only by asking.
            let _ = api.reload(&mut config);
        }
    }
}

async fn reload_status(State(api): Shared, Path(id): Path<usize>) -> Json<Value> {
    Json(match api.lock().reloads.get(id) {
        None => json!({ "status": "in_progress" }),
        Some(Ok(())) => json!({ "status": "succeeded" }),
        Some(Err(output)) => json!({ "status": "failed", "response": output }),
    })
}

async fn version(State(api): Shared) -> String {
    let mut config = api.lock();
    let version = config.version;
    // At first, somebody else writes straight after each read.
    config.version += u64::from(config.version_conflicts < 3);
    format!("{version}\n")
}

async fn add_to_file(
    State(api): Shared,
    parameters: Parameters,
    Json(server): Json<Value>,
) -> Response {
    let Some(mut config) = api.lock_version(&parameters) else { return version_mismatch() };
    let (name, rest) = server_line(&server);
    if config.servers.contains_key(&name) {
        return refuse(StatusCode::CONFLICT, "object already exists");
    }
    config.servers.insert(name, rest);
    api.write_file(&mut config);
    if !api.base_config.contains("default-server") && api.add_server(&server).contains("registered")
    {
        return StatusCode::CREATED.into_response();
    }
    queue_reload(&mut config)
}

async fn delete_from_file(
    State(api): Shared,
    Path(name): Path<String>,
    parameters: Parameters,
) -> Response {
    let Some(mut config) = api.lock_version(&parameters) else { return version_mismatch() };
    if config.servers.remove(&name).is_none() {
        return refuse(StatusCode::NOT_FOUND, "missing object");
    }
    api.write_file(&mut config);
    if parameters.get("force_reload").is_none_or(|force| force != "true") {
        return queue_reload(&mut config);
    }
    match api.reload(&mut config) {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(output) => refuse(StatusCode::BAD_REQUEST, &format!("Reload failed: {output}")),
    }
}

async fn list(State(api): Shared) -> Json<Vec<Value>> {
    let _no_reload = api.lock();
    let servers = api.cluster.haproxy.list().into_iter().map(|server| {
        let admin_state = match (server.in_maintenance, server.is_draining) {
            (true, _) => "maint",
            (_, true) => "drain",
            _ => "ready",
        };
        json!({
            "name": server.name,
            "address": server.address.ip(),
            "port": server.address.port(),
            "admin_state": admin_state,
            "operational_state": if server.is_up { "up" } else { "down" },
        })
    });
    Json(servers.collect())
}

async fn add_at_run_time(State(api): Shared, Json(server): Json<Value>) -> Response {
    let _no_reload = api.lock();
    match api.add_server(&server) {
        reply if reply.contains("registered") => StatusCode::CREATED.into_response(),
        reply if reply.contains("Already exists") => refuse(StatusCode::CONFLICT, &reply),
        reply => refuse(StatusCode::INTERNAL_SERVER_ERROR, &reply),
    }
}

async fn set_state(
    State(api): Shared,
    Path(name): Path<String>,
    Json(body): Json<Value>,
) -> Response {
    let _no_reload = api.lock();
    let command = format!("set server wisk/{name} state {}", body["admin_state"].as_str().unwrap());
    match api.cluster.haproxy.command(&command).trim() {
        "" => StatusCode::OK.into_response(),
        reply => refuse(StatusCode::INTERNAL_SERVER_ERROR, reply),
    }
}
