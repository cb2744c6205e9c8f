//! Noticing containers that have failed, and asking YARN why.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow};
use reqwest::Method;
use serde_json::Value;

use super::api::{YarnClient, YarnContainer};

/// A negative size asks for the end of a log.
const LAST_BYTES: &str = "-2000";

/// Remembers one service's containers from round to round.
#[derive(Default)]
pub(super) struct ContainerHistory(HashMap<String, YarnContainer>);

impl ContainerHistory {
    /// Returns the containers that have failed since the last call. A container that is no longer
    /// listed counts too, since YARN has replaced it, unless it is among the `expected`.
    pub fn failed(
        &mut self,
        listed: &[YarnContainer],
        expected: &HashSet<&str>,
    ) -> Vec<YarnContainer> {
        let now = listed.iter().map(|it| (it.id.clone(), it.clone())).collect();
        let mut before = std::mem::replace(&mut self.0, now);
        let mut failed = Vec::new();
        for container in listed {
            let was_known = before.remove(&container.id).is_some_and(|it| it.has_ended());
            if container.state == "FAILED" && !was_known {
                failed.push(container.clone());
            }
        }
        failed.extend(before.into_values().filter(|it| !it.has_ended()));
        failed.retain(|it| !expected.contains(&*it.id));
        failed
    }
}

pub(super) async fn describe_container(api: &YarnClient, container: &YarnContainer) -> String {
    let YarnContainer { id, bare_host, .. } = container;
    let details = ask_node_managers(api, container).await.unwrap_or_else(|error| {
        format!("its output cannot be fetched ({error:#}); try `yarn logs -containerId {id}`")
    });
    format!("the worker in YARN's container {id} on {bare_host} ended; {}", details.trim_end())
}

async fn ask_node_managers(api: &YarnClient, container: &YarnContainer) -> Result<String> {
    let nodes: Value = api.cluster(Method::GET, &["nodes"]).await?.json()?;
    let nodes = nodes["nodes"]["node"].as_array().into_iter().flatten();
    let mut details = Err(anyhow!("no NodeManager runs there"));
    // A host may have several, and those that it had before a restart stay listed.
    for node in nodes.filter(|node| node["nodeHostName"] == *container.bare_host) {
        if let Some(address) = node["nodeHTTPAddress"].as_str().filter(|it| !it.is_empty()) {
            details = ask_node_manager(api, address, &container.id).await;
            if details.is_ok() {
                break;
            }
        }
    }
    details
}

async fn ask_node_manager(api: &YarnClient, address: &str, id: &str) -> Result<String> {
    let path = ["ws", "v1", "node", "containers", id, "logs", "stderr.txt"];
    let log = api.0.get_from_node(address, &path, &[("size", LAST_BYTES)]).await?.text();
    // A NodeManager soon forgets a container, but keeps its logs while the service runs.
    let report = api.0.get_from_node(address, &path[..5], &[]).await?.json::<Value>();
    let report = report.unwrap_or_default();
    let diagnostics = report["container"]["diagnostics"].as_str().unwrap_or_default();
    // The rest repeats the log, or lists every process of the container.
    let cause = diagnostics.lines().find(|line| !line.trim().is_empty());
    let cause = cause.map(|cause| format!("YARN says: {}\n", cause.trim()));
    match (log, cause) {
        (Ok(log), cause) => {
            let output = log.split_once("LogContents:\n").map_or(&*log, |(_, rest)| rest);
            let output = output.rsplit_once("End of LogType:").map_or(output, |(rest, _)| rest);
            Ok(format!("{}its last output:\n{output}", cause.unwrap_or_default()))
        }
        (Err(error), cause) => cause.ok_or(error),
    }
}

/// What the ResourceManager has to say, such as why the application waits or has ended.
pub(super) async fn diagnostics(api: &YarnClient, application: &str) -> String {
    let report = async { api.cluster(Method::GET, &["apps", application]).await?.json::<Value>() };
    match report.await {
        Ok(report) => report["app"]["diagnostics"].as_str().unwrap_or_default().trim().to_owned(),
        Err(error) => format!("{error:#}"),
    }
}
