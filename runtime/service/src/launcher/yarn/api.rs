//! The calls of the YARN Services API, and the few of the ResourceManager's own that go with them.

use anyhow::{Context, Result};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::{HadoopHttpClient, HadoopResponse};

/// The service's one component.
pub(super) const COMPONENT: &str = "worker";

pub(super) enum ServiceStatus {
    Missing,
    /// Saved, but with no application. The ResourceManager may be in the middle of creating it.
    Unsubmitted,
    /// Its ApplicationMaster is starting, for the first time or again.
    Starting {
        application: String,
    },
    Running {
        application: String,
        component: Component,
    },
    Ended {
        application: String,
    },
}

#[derive(Deserialize)]
struct ServiceDescription {
    id: Option<String>,
    #[serde(default)]
    state: String,
    #[serde(default)]
    components: Vec<Component>,
}

#[derive(Deserialize)]
pub(super) struct Component {
    number_of_containers: usize,
    #[serde(default)]
    decommissioned_instances: Vec<String>,
    /// The latest container of each instance that has had one.
    #[serde(default)]
    pub containers: Vec<YarnContainer>,
}

#[derive(Clone, Deserialize)]
pub(super) struct YarnContainer {
    pub id: String,
    pub state: String,
    pub bare_host: String,
    component_instance_name: String,
}

impl YarnContainer {
    pub fn has_ended(&self) -> bool {
        matches!(&*self.state, "FAILED" | "SUCCEEDED" | "STOPPED")
    }
}

impl Component {
    /// Each instance's name, with its container if it has a live one. YARN does not list those that
    /// wait for their first container, but it numbers instances in order.
    pub fn instances(&self) -> Vec<(String, Option<&YarnContainer>)> {
        let listed =
            |name: &String| self.containers.iter().any(|it| it.component_instance_name == *name);
        let waiting = (0..)
            .map(|number| format!("{COMPONENT}-{number}"))
            .filter(|name| !listed(name) && !self.decommissioned_instances.contains(name))
            .take(self.number_of_containers.saturating_sub(self.containers.len()))
            .map(|name| (name, None));
        let started = self.containers.iter();
        let started = started
            .map(|it| (it.component_instance_name.clone(), Some(it).filter(|it| !it.has_ended())));
        started.chain(waiting).collect()
    }
}

pub(super) struct YarnClient(pub HadoopHttpClient);

impl YarnClient {
    async fn services(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<HadoopResponse> {
        self.0.call(method, &[&["app", "v1", "services"], path].concat(), body).await
    }

    pub async fn cluster(&self, method: Method, path: &[&str]) -> Result<HadoopResponse> {
        self.0.call(method, &[&["ws", "v1", "cluster"], path].concat(), None).await
    }

    pub async fn status(&self, name: &str) -> Result<ServiceStatus> {
        let answer = self.services(Method::GET, &[name], None).await?;
        // YARN gives 404 for some faults of its own too.
        if answer.status == StatusCode::NOT_FOUND {
            let reason = answer.reason().context(
                "there is no Services API at --yarn-url; is yarn.webapp.api-service.enable set?",
            )?;
            if reason.ends_with(&format!("{name} not found")) {
                return Ok(ServiceStatus::Missing);
            }
        }
        let ServiceDescription { id, state, mut components } = answer.json()?;
        let application = id.unwrap_or_default();
        Ok(match (components.pop(), &*state) {
            (Some(component), _) => ServiceStatus::Running { application, component },
            _ if application.is_empty() => ServiceStatus::Unsubmitted,
            (None, "STOPPED" | "FAILED") => ServiceStatus::Ended { application },
            (None, _) => ServiceStatus::Starting { application },
        })
    }

    pub async fn create(&self, spec: &Value) -> Result<()> {
        self.services(Method::POST, &[], Some(spec)).await?.text().map(drop)
    }

    /// Use this only to raise the count. To lower it, YARN would stop containers with no time to
    /// drain.
    pub async fn flex(&self, name: &str, count: usize) -> Result<()> {
        let (path, body) =
            ([name, "components", COMPONENT], json!({ "number_of_containers": count }));
        self.services(Method::PUT, &path, Some(&body)).await?.text().map(drop)
    }

    /// Removes these instances, and lowers the count to match.
    pub async fn decommission(&self, name: &str, instances: &[String]) -> Result<()> {
        let component = json!({ "name": COMPONENT, "decommissioned_instances": instances });
        let body = json!({ "components": [component] });
        self.services(Method::PUT, &[name], Some(&body)).await?.text().map(drop)
    }

    pub async fn destroy(&self, name: &str) -> Result<()> {
        self.services(Method::DELETE, &[name], None).await?.text().map(drop)
    }

    /// Sends SIGTERM, and no SIGKILL after it. Gives false where Hadoop is too old for that.
    pub async fn terminate(&self, container: &str) -> Result<bool> {
        let path = ["containers", container, "signal", "GRACEFUL_SHUTDOWN"];
        let answer = self.cluster(Method::POST, &path).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(false);
        }
        answer.text().map(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instances_that_wait_for_a_container_get_the_names_that_yarn_gave_them() {
        let container = |number: u32, state| {
            let name = format!("worker-{number}");
            json!({ "id": "c", "state": state, "bare_host": "h", "component_instance_name": name })
        };
        let component: Component = serde_json::from_value(json!({
            "number_of_containers": 4,
            "decommissioned_instances": ["worker-1", "worker-4"],
            "containers": [container(0, "READY"), container(3, "FAILED")],
        }))
        .unwrap();
        let instances = component.instances();
        let found: Vec<_> =
            instances.iter().map(|(name, live)| (&**name, live.is_some())).collect();
        let expected =
            [("worker-0", true), ("worker-3", false), ("worker-2", false), ("worker-5", false)];
        assert_eq!(found, expected);
    }
}
