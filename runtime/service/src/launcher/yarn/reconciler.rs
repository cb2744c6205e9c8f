//! One round: looks at every version's service, and takes the next steps toward the wanted count.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use hadoop_native::security::user::User;
use wisk_data::hadoop::{Hadoop, Login};

use super::api::{Component, ServiceStatus, YarnClient};
use super::failures::{ContainerHistory, describe_container, diagnostics};
use super::http::{Authentication, HadoopHttpClient};
use super::plan::{Instance, plan};
use super::service::YarnService;
use super::spec::ServiceSpec;
use super::versions::{Version, VersionFolders};
use crate::launcher::manager::{ScaleTarget, ServingWorkers, WorkerCommand};

/// After this long, YARN stops a worker that has not finished draining.
const MAX_DRAIN_TIME: Duration = Duration::from_mins(5);
/// A worker that still serves this long after its SIGTERM never got it.
const SIGNAL_RESEND_DELAY: Duration = Duration::from_secs(15);
/// How long another launcher's request to create a service may be under way.
const MAX_CREATION_TIME: Duration = Duration::from_mins(2);
/// When a wait for containers is first logged, and how often after that.
const FIRST_WARNING_DELAY: Duration = Duration::from_secs(30);
const WARNING_INTERVAL: Duration = Duration::from_mins(10);

pub(super) struct YarnReconciler {
    api: YarnClient,
    name: String,
    spec: ServiceSpec,
    versions: VersionFolders,
    /// By the names of the service and the instance.
    drains: HashMap<(String, String), Drain>,
    /// By the service's name.
    histories: HashMap<String, ContainerHistory>,
    unsubmitted_since: Option<Instant>,
    /// `None` unless the current version waits for a container.
    next_warning: Option<Instant>,
    /// Messages about failed workers, kept until a round succeeds and returns them.
    failures: Vec<String>,
}

struct Drain {
    container: Option<String>,
    started: Instant,
    signalled: Option<Instant>,
}

impl YarnReconciler {
    pub fn new(service: YarnService, command: &WorkerCommand) -> Result<Self> {
        let hadoop = Hadoop::from_env().map_err(anyhow::Error::msg)?;
        let (user, login, authentication) = log_in(&service, &hadoop)?;
        if hadoop.config.get_boolean("yarn.nodemanager.vmem-check-enabled", true) {
            tracing::warn!(
                "yarn-site.xml does not turn off yarn.nodemanager.vmem-check-enabled; NodeManagers \
                 that make this check kill workers, which reserve much address space"
            );
        }
        let hdfs = (hadoop.full_authority(""))
            .and_then(|it| hadoop.hdfs(&it, &login, tokio::runtime::Handle::current()))
            .map_err(|reason| anyhow!("YARN takes the workers' files from HDFS, but {reason}"))?;
        let homes = hadoop.config.get("dfs.user.home.dir.prefix").unwrap_or("/user");
        let name = service.name.clone();
        let folder = format!("{}/{user}/.wisk/{name}", homes.trim_end_matches('/'));
        let api = YarnClient(HadoopHttpClient::new(service.urls.clone(), authentication)?);
        let spec = ServiceSpec::new(service, command)?;
        Ok(Self {
            api,
            name,
            versions: VersionFolders::new(hdfs, folder, &spec),
            spec,
            drains: HashMap::new(),
            histories: HashMap::new(),
            unsubmitted_since: None,
            next_warning: None,
            failures: Vec::new(),
        })
    }

    /// Gives a report for each worker that has failed.
    pub async fn round(
        &mut self,
        ScaleTarget { wanted, serving }: ScaleTarget,
    ) -> Result<Vec<String>> {
        let mut versions = self.versions.list().await?;
        if !versions.iter().any(|version| version.is_current) {
            versions.push(self.add_version(versions.last()).await?);
        }
        let (mut current, mut old, mut statuses) = (Vec::new(), Vec::new(), Vec::new());
        for version in versions {
            let service = self.service_name(version.number);
            let status = self.api.status(&service).await?;
            if let ServiceStatus::Running { component, .. } = &status {
                self.collect_failures(&service, component, &serving).await;
                let instances = if version.is_current { &mut current } else { &mut old };
                instances.extend(self.instances(&service, component, &serving));
            }
            statuses.push((version, status));
        }

        let plan = plan(wanted as usize, &current, &old);
        // This comes before any instance is removed, since a flex request sets the absolute count.
        for (version, status) in &statuses {
            if version.is_current {
                self.warn_if_waiting_for_containers(version.number, status, &current).await;
                self.grow(version.number, status, current.len(), plan.missing).await?;
            } else {
                self.retire(version.number, status, plan.is_complete).await?;
            }
        }
        for Instance { service, name, container, .. } in plan.to_drain {
            tracing::info!("draining {name} of the YARN service {service}");
            let drain =
                Drain { container: container.clone(), started: Instant::now(), signalled: None };
            self.drains.insert((service.clone(), name.clone()), drain);
        }
        self.continue_drains(&[current, old].concat()).await?;
        Ok(std::mem::take(&mut self.failures))
    }

    fn service_name(&self, number: u64) -> String {
        format!("{}-{number}", self.name)
    }

    async fn add_version(&self, latest: Option<&Version>) -> Result<Version> {
        let mut number = latest.map_or(1, |version| version.number.saturating_add(1));
        // A service with no folder is not a launcher's, and is left alone.
        while !matches!(self.api.status(&self.service_name(number)).await?, ServiceStatus::Missing)
        {
            number = number.checked_add(1).context("no number is left for the service")?;
        }
        self.versions.upload(number, &self.spec).await?;
        Ok(Version { number, is_current: true })
    }

    fn instances(
        &self,
        service: &str,
        component: &Component,
        serving: &ServingWorkers,
    ) -> Vec<Instance> {
        let instances = component.instances().into_iter().map(|(name, container)| Instance {
            is_serving: container.is_some_and(|it| serving.containers.contains(&it.id)),
            is_draining: self.drains.contains_key(&(service.to_owned(), name.clone())),
            container: container.map(|it| it.id.clone()),
            service: service.to_owned(),
            name,
        });
        instances.collect()
    }

    async fn collect_failures(
        &mut self,
        service: &str,
        component: &Component,
        serving: &ServingWorkers,
    ) {
        let drained = self.drains.values().filter_map(|drain| drain.container.as_deref());
        let mut expected: HashSet<&str> = drained.collect();
        // An ApplicationMaster that has restarted lists its containers only as it finds them.
        let is_listed = |id: &&str| component.containers.iter().any(|it| it.id == *id);
        expected.extend(serving.containers.iter().map(String::as_str).filter(|id| !is_listed(id)));
        let history = self.histories.entry(service.to_owned()).or_default();
        for container in history.failed(&component.containers, &expected) {
            self.failures.push(describe_container(&self.api, &container).await);
        }
    }

    /// YARN reports nothing by itself when it cannot start a container.
    async fn warn_if_waiting_for_containers(
        &mut self,
        number: u64,
        status: &ServiceStatus,
        instances: &[Instance],
    ) {
        let is_waiting = instances.iter().any(|instance| instance.container.is_none());
        let application = match status {
            ServiceStatus::Starting { application } => application,
            ServiceStatus::Running { application, .. } if is_waiting => application,
            _ => return self.next_warning = None,
        };
        let now = Instant::now();
        if now >= *self.next_warning.get_or_insert(now + FIRST_WARNING_DELAY) {
            self.next_warning = Some(now + WARNING_INTERVAL);
            let (service, cause) =
                (self.service_name(number), diagnostics(&self.api, application).await);
            tracing::warn!(
                "the YARN service {service} still waits for containers: its queue may be full, or \
                 `yarn logs -applicationId {application} -am 1` may say why. {cause}"
            );
        }
    }

    /// Creates the current version's service, or grows it by `missing` instances.
    async fn grow(
        &mut self,
        number: u64,
        status: &ServiceStatus,
        existing: usize,
        missing: usize,
    ) -> Result<()> {
        let (service, count) = (self.service_name(number), existing + missing);
        let unsubmitted_since = self.unsubmitted_since.take().unwrap_or_else(Instant::now);
        match status {
            ServiceStatus::Running { .. } if missing > 0 => self.api.flex(&service, count).await?,
            ServiceStatus::Running { .. } | ServiceStatus::Starting { .. } => return Ok(()),
            ServiceStatus::Missing => {
                let spec = self.spec.to_json(&service, &self.versions.folder(number), count);
                (self.api.create(&spec).await)
                    .with_context(|| format!("cannot create the YARN service {service}"))?;
            }
            ServiceStatus::Unsubmitted if unsubmitted_since.elapsed() < MAX_CREATION_TIME => {
                self.unsubmitted_since = Some(unsubmitted_since);
                return Ok(());
            }
            ServiceStatus::Unsubmitted => return self.destroy(&service).await,
            ServiceStatus::Ended { application } => {
                let cause = diagnostics(&self.api, application).await;
                self.destroy(&service).await?;
                self.failures.push(format!(
                    "the YARN service {service} has ended, and is made anew: {cause}"
                ));
                return Ok(());
            }
        }
        tracing::info!("asked YARN for {count} workers in the service {service}");
        Ok(())
    }

    /// Removes an old version once it has no workers.
    async fn retire(
        &mut self,
        number: u64,
        status: &ServiceStatus,
        is_replaced: bool,
    ) -> Result<()> {
        let service = self.service_name(number);
        match status {
            ServiceStatus::Running { component, .. } if !component.instances().is_empty() => {
                return Ok(());
            }
            // Its workers may well be serving.
            ServiceStatus::Starting { .. } if !is_replaced => return Ok(()),
            ServiceStatus::Missing => {}
            _ => self.destroy(&service).await?,
        }
        self.versions.remove(number).await?;
        tracing::info!("removed the YARN service {service}");
        Ok(())
    }

    async fn destroy(&mut self, service: &str) -> Result<()> {
        self.histories.remove(service);
        self.drains.retain(|(of, _), _| of != service);
        (self.api.destroy(service).await)
            .with_context(|| format!("cannot destroy the YARN service {service}"))
    }

    /// When YARN stops a container, SIGKILL follows SIGTERM by a quarter of a second. So a worker
    /// is sent SIGTERM alone, and its instance is removed once it has ended.
    async fn continue_drains(&mut self, instances: &[Instance]) -> Result<()> {
        let key = |instance: &Instance| (instance.service.clone(), instance.name.clone());
        let listed: HashSet<_> = instances.iter().map(key).collect();
        self.drains.retain(|key, _| listed.contains(key));
        let mut finished: HashMap<&str, Vec<String>> = HashMap::new();
        for instance in instances {
            let Some(drain) = self.drains.get_mut(&key(instance)) else { continue };
            let running =
                drain.container.as_ref().filter(|_| instance.container == drain.container);
            let needs_signal = drain
                .signalled
                .is_none_or(|at| instance.is_serving && at.elapsed() > SIGNAL_RESEND_DELAY);
            let is_finished = match running {
                None => true,
                Some(_) if drain.started.elapsed() > MAX_DRAIN_TIME => true,
                Some(container) if needs_signal => {
                    let is_sent = self.api.terminate(container).await?;
                    drain.signalled = is_sent.then(Instant::now);
                    !is_sent
                }
                Some(_) => false,
            };
            if is_finished {
                // YARN may have given the instance another container already, which goes with it.
                drain.container.clone_from(&instance.container);
                finished.entry(&instance.service).or_default().push(instance.name.clone());
            }
        }
        for (service, names) in finished {
            self.api.decommission(service, &names).await?;
        }
        Ok(())
    }
}

/// The user's name, and how to log in to HDFS and to the web servers.
fn log_in(service: &YarnService, hadoop: &Hadoop) -> Result<(String, Login, Authentication)> {
    ensure!(
        service.keytab.is_some() || !hadoop.config.security_enabled(),
        "this cluster has Kerberos, so the service needs --kerberos-principal and --kerberos-keytab"
    );
    let Some(keytab) = &service.keytab else {
        let user = User::get_user_info(service.user.clone(), false).effective_user;
        let user = user.context("name the service's user with --yarn-user")?;
        return Ok((user.clone(), Login::User(user.clone()), Authentication::User(user)));
    };
    let first_part = keytab.principal.split(['/', '@']).next().unwrap_or_default();
    let user = service.user.clone().unwrap_or_else(|| first_part.to_owned());
    let credentials = keytab.log_in().map_err(anyhow::Error::msg)?;
    Ok((user, Login::Keytab(keytab.clone()), Authentication::Kerberos(credentials)))
}
