//! A NameNode or two, and a DataNode. The test's own requests go through WebHDFS.

use std::process::Command;

use serde_json::Value;

use super::{HADOOP_USER, Hadoop, SUPERUSER, wait_for_port};
use crate::{Finish, Process};

const CORE: &str = "
    hadoop.tmp.dir=@FOLDER@/tmp
    hadoop.user.group.static.mapping.overrides=hadoop=supergroup;alice=users;mallory=users
    hadoop.http.filter.initializers=org.apache.hadoop.security.AuthenticationFilterInitializer
    hadoop.http.authentication.signature.secret.file=@FOLDER@/conf/log4j.properties
    hadoop.zk.address=localhost:2181
    ipc.client.connect.max.retries=1";
const SECURE_CORE: &str = "
    hadoop.security.authentication=kerberos
    hadoop.rpc.protection=privacy
    hadoop.proxyuser.hadoop.hosts=*
    hadoop.proxyuser.hadoop.users=alice,mallory
    hadoop.http.authentication.type=kerberos
    hadoop.http.authentication.kerberos.principal=HTTP/localhost@WISK.TEST
    hadoop.http.authentication.kerberos.keytab=@FOLDER@/hadoop.keytab";
/// Small blocks, so that files of a few megabytes have several.
const HDFS: &str = "
    dfs.replication=1
    dfs.blocksize=8m
    dfs.heartbeat.interval=1
    dfs.namenode.safemode.extension=0";
const SECURE_HDFS: &str = "
    dfs.block.access.token.enable=true
    dfs.data.transfer.protection=authentication
    ignore.secure.ports.for.testing=true
    dfs.namenode.kerberos.principal=hadoop/_HOST@WISK.TEST
    dfs.namenode.keytab.file=@FOLDER@/hadoop.keytab
    dfs.datanode.kerberos.principal=hadoop/_HOST@WISK.TEST
    dfs.datanode.keytab.file=@FOLDER@/hadoop.keytab
    dfs.web.authentication.kerberos.principal=HTTP/localhost@WISK.TEST
    dfs.web.authentication.kerberos.keytab=@FOLDER@/hadoop.keytab";
const TWO_NAME_NODES: &str = "
    dfs.nameservices=lake
    dfs.ha.namenodes.lake=nn0,nn1
    dfs.namenode.rpc-address.lake.nn0=localhost:8020
    dfs.namenode.rpc-address.lake.nn1=localhost:8021
    dfs.namenode.http-address.lake.nn0=localhost:9870
    dfs.namenode.http-address.lake.nn1=localhost:9871
    dfs.namenode.name.dir.lake.nn0=@FOLDER@/nn0
    dfs.namenode.name.dir.lake.nn1=@FOLDER@/nn1
    dfs.namenode.shared.edits.dir=file://@FOLDER@/edits
    dfs.client.failover.proxy.provider.lake=org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";
const NAME_NODE: &str = "hadoop.hdfs.server.namenode.NameNode";
const WEB_PORT: u16 = 9870;

/// [`HADOOP_USER`] has a home, and owns `/data`.
pub struct Hdfs {
    name_nodes: Vec<Process>,
    _data_node: Process,
    /// Which of the NameNodes.
    active: u16,
    pub hadoop: Hadoop,
}

impl Hdfs {
    /// At `hdfs://localhost:8020`.
    pub fn start(hadoop: Hadoop) -> Self {
        hadoop.configure(
            "core-site",
            &format!("fs.defaultFS=hdfs://localhost:8020{CORE}"),
            SECURE_CORE,
        );
        hadoop.configure("hdfs-site", HDFS, SECURE_HDFS);
        hadoop.java(NAME_NODE).arg("-format").finish().success();
        let name_nodes = vec![Process::spawn(&mut hadoop.java(NAME_NODE))];
        Self::add_data_node(hadoop, name_nodes).prepare()
    }

    /// As the name service `hdfs://lake`, with an active NameNode and a standby.
    pub fn start_highly_available(hadoop: Hadoop) -> Self {
        hadoop.configure("core-site", &format!("fs.defaultFS=hdfs://lake{CORE}"), SECURE_CORE);
        hadoop.configure("hdfs-site", &format!("{HDFS}{TWO_NAME_NODES}"), SECURE_HDFS);
        let name_node = |id: &str| {
            let mut command = hadoop.java(NAME_NODE);
            command.arg(format!("-Ddfs.ha.namenode.id={id}"));
            command
        };
        name_node("nn0").arg("-format").finish().success();
        Command::new("cp")
            .arg("-a")
            .args(["nn0", "nn1"].map(|id| hadoop.path(id)))
            .finish()
            .success();
        let name_nodes = ["nn0", "nn1"].map(|id| Process::spawn(&mut name_node(id))).into();
        let mut hdfs = Self::add_data_node(hadoop, name_nodes);
        hdfs.activate(0);
        hdfs.prepare()
    }

    fn add_data_node(hadoop: Hadoop, mut name_nodes: Vec<Process>) -> Self {
        // A DataNode that finds no NameNode waits long before it tries again.
        (name_nodes.iter_mut().zip(8020..)).for_each(|(server, port)| wait_for_port(server, port));
        let data_node = Process::spawn(&mut hadoop.java("hadoop.hdfs.server.datanode.DataNode"));
        name_nodes.iter_mut().for_each(|server| server.wait_for_log("processReport"));
        Self { name_nodes, _data_node: data_node, active: 0, hadoop }
    }

    fn prepare(self) -> Self {
        self.administer("/tmp", "MKDIRS");
        self.administer("/tmp", "SETPERMISSION&permission=1777");
        for folder in ["/data", &format!("/user/{HADOOP_USER}")] {
            self.administer(folder, "MKDIRS");
            self.administer(folder, &format!("SETOWNER&owner={HADOOP_USER}"));
        }
        self
    }

    fn activate(&mut self, index: u16) {
        let mut admin = self.hadoop.java("hadoop.hdfs.tools.DFSHAAdmin");
        admin
            .args(["-transitionToActive", "--forceactive", &format!("nn{index}")])
            .finish()
            .success();
        self.active = index;
    }

    /// Kills the active NameNode, and has the standby take over.
    pub fn fail_over(&mut self) {
        self.name_nodes[0].kill();
        self.activate(1);
    }

    /// `operation` is one of WebHDFS's, with its parameters.
    pub fn call(&self, user: &str, method: &str, path: &str, operation: &str) -> (u16, Vec<u8>) {
        self.hadoop.request(user, method, &self.url(path, operation), b"")
    }

    /// A PUT by the superuser, which must succeed.
    #[track_caller]
    pub fn administer(&self, path: &str, operation: &str) {
        let (status, body) = self.call(SUPERUSER, "PUT", path, operation);
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
    }

    fn url(&self, path: &str, operation: &str) -> String {
        format!("http://localhost:{}/webhdfs/v1{path}?op={operation}", WEB_PORT + self.active)
    }

    pub fn write(&self, path: &str, content: &[u8]) {
        let url = self.url(path, "CREATE&overwrite=true");
        assert_eq!(self.hadoop.request(HADOOP_USER, "PUT", &url, content).0, 201);
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> Vec<u8> {
        let (status, content) = self.call(HADOOP_USER, "GET", path, "OPEN");
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&content));
        content
    }

    pub fn exists(&self, path: &str) -> bool {
        self.look(path, "GETFILESTATUS").is_some()
    }

    /// Sorted. A missing folder has none.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let listing = self.look(folder, "LISTSTATUS").unwrap_or_default();
        let entries = listing["FileStatuses"]["FileStatus"].as_array().into_iter().flatten();
        entries.map(|entry| entry["pathSuffix"].as_str().unwrap().to_owned()).collect()
    }

    fn look(&self, path: &str, operation: &str) -> Option<Value> {
        match self.call(HADOOP_USER, "GET", path, operation) {
            (200, body) => Some(serde_json::from_slice(&body).unwrap()),
            (404, _) => None,
            (status, body) => {
                panic!("WebHDFS answered {status}: {}", String::from_utf8_lossy(&body))
            }
        }
    }
}
