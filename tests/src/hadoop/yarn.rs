//! ZooKeeper, up to two ResourceManagers that recover from it, and two NodeManagers.
//!
//! Containers get Hadoop's default of a quarter of a second between SIGTERM and SIGKILL.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::{HADOOP_USER, Hadoop, Hdfs, jars, wait_for_port};
use crate::{Finish, Process, wait_until};

/// Each NodeManager has room for two workers of 4 GiB, and two ApplicationMasters.
const YARN: &str = "
    yarn.webapp.api-service.enable=true
    yarn.nodemanager.vmem-check-enabled=false
    yarn.resourcemanager.recovery.enabled=true
    yarn.resourcemanager.store.class=org.apache.hadoop.yarn.server.resourcemanager.recovery.ZKRMStateStore
    yarn.resourcemanager.ha.enabled=true
    yarn.resourcemanager.cluster-id=tests
    yarn.resourcemanager.ha.rm-ids=rm0,rm1
    yarn.resourcemanager.connect.retry-interval.ms=1000
    yarn.nodemanager.resource.memory-mb=10240
    yarn.nodemanager.hostname=localhost
    yarn.nodemanager.localizer.address=localhost:0
    yarn.nodemanager.webapp.address=localhost:0
    yarn.nodemanager.disk-health-checker.enable=false
    yarn.nodemanager.env-whitelist=JAVA_HOME,HADOOP_CONF_DIR,PATH,JAVA_TOOL_OPTIONS,KRB5_CONFIG";
const SECURE_YARN: &str = "
    yarn.resourcemanager.principal=hadoop/_HOST@WISK.TEST
    yarn.resourcemanager.keytab=@FOLDER@/hadoop.keytab
    yarn.nodemanager.principal=hadoop/_HOST@WISK.TEST
    yarn.nodemanager.keytab=@FOLDER@/hadoop.keytab";
const QUEUES: &str = "
    yarn.scheduler.capacity.maximum-am-resource-percent=1
    yarn.scheduler.capacity.root.queues=default,analytics
    yarn.scheduler.capacity.root.default.capacity=0
    yarn.scheduler.capacity.root.analytics.capacity=100";
/// The first ResourceManager's. The second's are 100 higher.
const PORTS: [(&str, usize); 5] = [
    ("scheduler.address", 8030),
    ("resource-tracker.address", 8031),
    ("address", 8032),
    ("admin.address", 8033),
    ("webapp.address", 8088),
];

pub struct Yarn {
    _node_managers: [Process; 2],
    resource_managers: [Option<Process>; 2],
    _zookeeper: Process,
    pub hdfs: Hdfs,
}

impl Yarn {
    /// With the first ResourceManager running.
    pub fn start(hadoop: Hadoop) -> Self {
        let mut settings = format!("{YARN}\nyarn.service.classpath={}", jars());
        for index in 0..2 {
            for (name, port) in PORTS {
                let port = port + 100 * index;
                settings += &format!("\nyarn.resourcemanager.{name}.rm{index}=localhost:{port}");
            }
        }
        hadoop.configure("yarn-site", &settings, SECURE_YARN);
        hadoop.configure("capacity-scheduler", QUEUES, "");
        let config = "clientPort=2181\nadmin.enableServer=false\ndataDir=./zookeeper\n";
        fs::write(hadoop.path("zoo.cfg"), config).unwrap();
        let mut zookeeper = hadoop.java("zookeeper.server.ZooKeeperServerMain");
        let mut zookeeper = Process::spawn(zookeeper.arg(hadoop.path("zoo.cfg")));
        let hdfs = Hdfs::start(hadoop);
        wait_for_port(&mut zookeeper, 2181);

        let resource_managers = [Some(resource_manager(&hdfs.hadoop, 0)), None];
        let node_managers = ["nm0", "nm1"].map(|name| {
            let folder = hdfs.hadoop.path(name).display().to_string();
            let mut command = hdfs.hadoop.java("hadoop.yarn.server.nodemanager.NodeManager");
            command.arg(format!("-Dyarn.nodemanager.local-dirs={folder}/local"));
            Process::spawn(command.arg(format!("-Dyarn.nodemanager.log-dirs={folder}/logs")))
        });
        let yarn =
            Self { _node_managers: node_managers, resource_managers, _zookeeper: zookeeper, hdfs };
        yarn.wait_for_nodes();
        yarn
    }

    pub fn url(index: usize) -> String {
        format!("http://localhost:{}", 8088 + 100 * index)
    }

    /// It becomes active unless the other is.
    pub fn start_resource_manager(&mut self, index: usize) {
        self.resource_managers[index] = Some(resource_manager(&self.hdfs.hadoop, index));
    }

    pub fn kill_resource_manager(&mut self, index: usize) {
        self.resource_managers[index].take().unwrap().kill();
    }

    /// Waits until a ResourceManager is active and has both NodeManagers.
    fn wait_for_nodes(&self) {
        wait_until("two NodeManagers", || {
            self.get("/ws/v1/cluster/metrics")
                .is_some_and(|it| it["clusterMetrics"]["activeNodes"] == 2)
        });
    }

    /// Asks a running ResourceManager as [`HADOOP_USER`]. `None` for any answer but JSON with 200.
    pub fn get(&self, path: &str) -> Option<Value> {
        let running = self.resource_managers.iter().position(Option::is_some).unwrap();
        let url = format!("{}{path}?", Self::url(running));
        let (status, body) = self.hdfs.hadoop.request(HADOOP_USER, "GET", &url, b"");
        serde_json::from_slice(&body).ok().filter(|_| status == 200)
    }

    /// As `yarn application -kill` does.
    pub fn kill_application(&self, id: &str) {
        let mut command = self.hdfs.hadoop.java("hadoop.yarn.client.cli.ApplicationCLI");
        command.args(["application", "-kill", id]).finish().success();
    }
}

impl Drop for Yarn {
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The logs of the ApplicationMasters and the workers.
            let script = "tail -v -n 30 nm?/logs/*/*/*err.txt";
            let mut tail = Command::new("sh");
            eprintln!(
                "{}",
                tail.args(["-c", script]).current_dir(self.hdfs.hadoop.path("")).finish().stdout
            );
        }
    }
}

fn resource_manager(hadoop: &Hadoop, index: usize) -> Process {
    let mut command = hadoop.java("hadoop.yarn.server.resourcemanager.ResourceManager");
    let mut server = Process::spawn(command.arg(format!("-Dyarn.resourcemanager.ha.id=rm{index}")));
    server.wait_for_log("Web app cluster started");
    server
}
