//! Nomad as the cluster manager: the workers are one job, whose count the launcher sets. Nomad
//! places them, and restarts them with a back-off of its own.

mod tls;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

pub use self::tls::NomadTls;
use super::manager::{ClusterManager, ScaleTarget, WorkerCommand, memory_settings};
use crate::http_client::cluster_http_client;

/// The name of both the task and its group.
const TASK: &str = "worker";
/// Nomad's durations are in nanoseconds.
const SECOND: u64 = 1_000_000_000;

pub struct NomadJob {
    pub address: Url,
    pub token: Option<String>,
    pub tls: NomadTls,
    pub namespace: String,
    pub name: String,
    /// This and `memory_mb` are for each worker.
    pub cpu_mhz: u32,
    pub memory_mb: u32,
    /// Whether secrets go in a Nomad variable, for which the token needs more rights, or in the job.
    pub uses_variable: bool,
}

pub struct Nomad {
    client: Client,
    job: NomadJob,
    /// The job's task group, with no count.
    group: Value,
    /// The items of the task's variable.
    secrets: Option<Value>,
    /// How often each allocation had restarted when last seen.
    restarts: HashMap<String, u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Allocation {
    #[serde(rename = "ID")]
    id: String,
    desired_status: String,
    task_states: Option<HashMap<String, TaskState>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskState {
    restarts: u64,
    failed: bool,
    events: Option<Vec<TaskEvent>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct TaskEvent {
    r#type: String,
    display_message: String,
}

impl Nomad {
    pub fn new(mut job: NomadJob, command: &WorkerCommand) -> Result<Self> {
        ensure!(
            matches!(job.address.scheme(), "http" | "https"),
            "Nomad's address must start with http:// or https://"
        );
        let client = cluster_http_client().timeout(Duration::from_secs(5));
        let client = job.tls.configure(client, &mut job.address)?.build()?;
        let group = task_group(&job, command);
        let secrets = job.uses_variable.then(|| command.secrets.iter().cloned().collect());
        Ok(Self { client, job, group, secrets, restarts: HashMap::new() })
    }

    /// Submits the job unless Nomad has it as wanted. Unlike Nomad's `scale`, that also works while
    /// an earlier change is being rolled out.
    async fn submit(&self, count: u32) -> Result<()> {
        let found = self.find(&["job", &self.job.name]).await?;
        ensure!(
            found.as_ref().is_none_or(|job| job["Meta"]["wisk_fingerprint"].is_string()),
            "Nomad has a job `{}` that no launcher made; choose another name with --nomad-job",
            self.job.name
        );
        let mut group = self.group.clone();
        if let Some(secrets) = &self.secrets {
            // A new secret changes the task, so Nomad replaces the workers one at a time.
            let version = self.store_secrets(secrets).await?;
            group["Tasks"][0]["Env"]["WISK_SECRETS_VERSION"] = version.to_string().into();
        }
        // The job's metadata keeps this hash, which shows whether Nomad already has the job that
        // would be submitted.
        let fingerprint = hex::encode(Sha256::digest(group.to_string()));
        if let Some(job) = found
            && job["Meta"]["wisk_fingerprint"] == fingerprint.as_str()
            && job["TaskGroups"][0]["Count"] == count
            && job["Stop"] == false
        {
            return Ok(());
        }
        group["Count"] = count.into();
        let job = json!({ "Job": {
            "ID": self.job.name,
            "Namespace": self.job.namespace,
            "Type": "service",
            "Meta": { "wisk_fingerprint": fingerprint },
            "TaskGroups": [group],
        }});
        self.send(self.request(Method::POST, &["jobs"]).json(&job)).await?.error_for_status()?;
        tracing::info!("asked Nomad for {count} workers");
        Ok(())
    }

    /// Writes the task's variable unless it has these items, and gives its version.
    async fn store_secrets(&self, items: &Value) -> Result<u64> {
        let path = variable_path(&self.job);
        let path: Vec<&str> = ["var"].into_iter().chain(path.split('/')).collect();
        let store = async {
            let variable = match self.find(&path).await? {
                Some(variable) if variable["Items"] == *items => variable,
                _ => {
                    let request = self.request(Method::PUT, &path).json(&json!({ "Items": items }));
                    self.send(request).await?.error_for_status()?.json().await?
                }
            };
            variable["ModifyIndex"].as_u64().context("it has no ModifyIndex")
        };
        store.await.with_context(|| format!("cannot keep the variable {}", path[1..].join("/")))
    }

    async fn find(&self, path: &[&str]) -> Result<Option<Value>> {
        let response = self.send(self.request(Method::GET, path)).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        Ok(Some(response.json().await?))
    }

    async fn failures(&mut self) -> Result<Vec<String>> {
        let request = self.request(Method::GET, &["job", &self.job.name, "allocations"]);
        let allocations: Vec<Allocation> = self.send(request).await?.json().await?;
        let seen = std::mem::take(&mut self.restarts);
        let mut failures = Vec::new();
        for allocation in allocations.into_iter().filter(|it| it.desired_status == "run") {
            let Some(task) = allocation.task_states.and_then(|mut it| it.remove(TASK)) else {
                continue;
            };
            let ends = task.restarts + u64::from(task.failed);
            if ends > seen.get(&allocation.id).copied().unwrap_or(0) {
                let mut events = task.events.into_iter().flatten();
                let last_end =
                    events.rfind(|it| it.r#type == "Terminated" || it.r#type.ends_with("Failure"));
                let cause = last_end.map(|event| event.display_message).unwrap_or_default();
                let output =
                    self.last_output(&allocation.id).await.unwrap_or_else(|it| it.to_string());
                failures.push(format!(
                    "the worker in Nomad's allocation {} ended ({cause}); its last output:\n{}",
                    allocation.id,
                    output.trim_end()
                ));
            }
            self.restarts.insert(allocation.id, ends);
        }
        Ok(failures)
    }

    async fn last_output(&self, allocation: &str) -> Result<String> {
        let query = [
            ("task", TASK),
            ("type", "stderr"),
            ("origin", "end"),
            ("offset", "2000"),
            ("plain", "true"),
        ];
        let request =
            self.request(Method::GET, &["client", "fs", "logs", allocation]).query(&query);
        Ok(self.send(request).await?.text().await?)
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.job.address.clone();
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .pop_if_empty()
            .push("v1")
            .extend(path);
        let request = self.client.request(method, url).query(&[("namespace", &self.job.namespace)]);
        match &self.job.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Any failure but a 404 is an error.
    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.context("cannot reach Nomad")?;
        let status = response.status();
        ensure!(
            status.is_success() || status == StatusCode::NOT_FOUND,
            "Nomad answered {status}: {}",
            response.text().await?.trim()
        );
        Ok(response)
    }
}

impl ClusterManager for Nomad {
    fn scale(&mut self, target: ScaleTarget) -> BoxFuture<'_, Result<Vec<String>>> {
        async move {
            self.submit(target.wanted).await?;
            self.failures().await
        }
        .boxed()
    }
}

/// Nomad lets a task read the variable at this path, and no other job's tasks.
fn variable_path(job: &NomadJob) -> String {
    format!("nomad/jobs/{}/{TASK}/{TASK}", job.name)
}

fn task_group(job: &NomadJob, command: &WorkerCommand) -> Value {
    let mut env = BTreeMap::from([
        ("WISK_LISTEN", "${NOMAD_ADDR_http}".to_owned()),
        ("WISK_INTERNAL_LISTEN", "${NOMAD_ADDR_internal}".to_owned()),
        ("WISK_CACHE_DIR", "${NOMAD_TASK_DIR}/cache".to_owned()),
    ]);
    env.extend(memory_settings(job.memory_mb));
    let secrets = command.secrets.iter().filter(|_| !job.uses_variable);
    env.extend(command.env.iter().chain(secrets).map(|(name, value)| (&**name, value.clone())));
    let args: Vec<&str> =
        ["worker"].into_iter().chain(command.args.iter().map(String::as_str)).collect();
    let mut group = json!({
        "Name": TASK,
        // A changed command replaces the workers one at a time.
        "Update": { "MaxParallel": 1, "HealthCheck": "task_states", "MinHealthyTime": 5 * SECOND },
        "RestartPolicy": { "Attempts": 5, "Interval": 60 * SECOND, "Delay": SECOND, "Mode": "delay" },
        "Networks": [{ "DynamicPorts": [{ "Label": "http" }, { "Label": "internal" }] }],
        "Tasks": [{
            "Name": TASK,
            // Jobs are in wisk's own sandbox, and the data root is a path of the host.
            "Driver": "raw_exec",
            "Config": { "command": command.program, "args": args },
            "Env": env,
            "KillSignal": "SIGTERM",
            // As long as Nomad's clients allow by default.
            "KillTimeout": 30 * SECOND,
            "Resources": { "CPU": job.cpu_mhz, "MemoryMB": job.memory_mb },
        }],
    });
    if job.uses_variable {
        let lines = "{{ range .Tuples }}{{ .K }}={{ .V | toJSON }}\n{{ end }}";
        let path = Value::from(variable_path(job));
        group["Tasks"][0]["Templates"] = json!([{
            "EmbeddedTmpl": format!("{{{{ with nomadVar {path} }}}}{lines}{{{{ end }}}}"),
            "DestPath": "secrets/env",
            "Perms": "600",
            "Envvars": true,
            // The default would restart all the workers at once.
            "ChangeMode": "noop",
        }]);
    }
    group
}
