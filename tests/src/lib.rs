//! The harness of the end-to-end tests: the built `wisk`, real modules, Postgres and HAProxy.
//!
//! Every call panics where it fails. Whatever a test starts stops when its value is dropped, or
//! when the test's process dies, and a failing test prints its logs.
//!
//! ```text
//! let rows = Run::new("wordcount").data(&folder).args(["book.txt"]).finish().rows();
//!
//! let cluster = Cluster::start();
//! let mut worker = cluster.worker(&["--slots", "1"]);
//! let id = cluster.client.submit("wordcount", &["book.txt"]);
//! cluster.client.wait_for_state(id, "running");
//! worker.kill();
//! assert_eq!(cluster.sql().value::<i64>("select count(*) from wisk.jobs"), 1);
//! ```

mod certificates;
mod client;
mod cluster;
mod command;
pub mod commit_protocol;
mod data_plane_stand_in;
mod emulators;
mod fleet;
mod hadoop;
mod haproxy;
mod http_server;
mod load;
mod namespace;
mod paths;
mod port;
mod postgres;
mod process;
mod s3_proxy;
mod site;
mod sql;
pub mod table_saves;
mod up;
mod wait;

pub use certificates::Certificates;
pub use client::{Client, Reply};
pub use cluster::{Cluster, WorkerProcess};
pub use command::{Finish, Output, Run, wisk};
pub use data_plane_stand_in::DataPlaneStandIn;
pub use emulators::{Azurite, Emulator, FakeGcs};
pub use fleet::{EARN_NO_MORE_ATTEMPTS, Fleet, GatedJob, Node};
pub use hadoop::{HADOOP_USER, Hadoop, Hdfs, PRINCIPAL, Yarn};
pub use haproxy::{Haproxy, Server};
pub use load::Load;
pub use namespace::in_namespaces;
pub use paths::{module, root, scratch, tool, wisk_binary};
pub use port::Port;
pub use postgres::{Postgres, unprivileged};
pub use process::{Process, is_alive, signal, variable_of};
pub use reqwest::Method;
pub use rustix::process::Signal;
pub use s3_proxy::{Intervention, S3Proxy};
pub use serde_json::{Value, json};
pub use site::{Minio, S3_SECRET, Site};
pub use sql::Sql;
pub use up::Up;
pub use wait::{PATIENCE, wait_for, wait_until};
