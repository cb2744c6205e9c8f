//! A cluster with its data root, on disk, on a real MinIO or HDFS, or on a cloud's emulator.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Client, Cluster, Emulator, Finish, Hadoop, Hdfs, Port, Process, WorkerProcess, scratch, tool,
    wait_until,
};

pub const S3_SECRET: &str = "a-secret-for-tests";

pub struct Minio {
    _server: Process,
    pub port: Port,
    folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        let (port, folder) = (Port::reserve(), scratch());
        std::fs::create_dir_all(folder.path().join("disk/bucket")).unwrap();
        let mut server = Process::spawn(
            Command::new(tool("minio"))
                .args(["server", "--address", &port.to_string(), "--certs-dir", "certs", "disk"])
                .current_dir(&folder)
                .envs([("MINIO_ROOT_USER", "tester"), ("MINIO_ROOT_PASSWORD", S3_SECRET)])
                .envs(
                    ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
                        .map(|name| (name, "off")),
                ),
        );
        let client = Client::new(&format!("http://{port}"));
        server.wait_for("MinIO to listen", |_| TcpStream::connect(port.to_string()).ok());
        wait_until("MinIO to serve", || client.get("/minio/health/cluster").status == 200);
        Self { _server: server, port, folder }
    }

    /// Sends a request about a key of the bucket, as another tool would, and gives the answer.
    pub fn request(&self, method: &str, key_and_query: &str, body: &str) -> String {
        let (user, url) = (format!("tester:{S3_SECRET}"), format!("http://{}/bucket", self.port));
        Command::new(tool("curl"))
            .args([
                "--silent",
                "--fail",
                "--request",
                method,
                "--data-binary",
                body,
                "--user",
                &user,
            ])
            .args(["--aws-sigv4", "aws:amz:us-east-1:s3"])
            .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .arg(format!("{url}/{key_and_query}"))
            .finish()
            .success()
            .to_owned()
    }

    /// Static credentials and nothing else, so that the client looks for none anywhere.
    pub fn point_at<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command
            .env("WISK_DATA", "s3://bucket/data")
            .env("AWS_ENDPOINT", format!("http://{}", self.port))
            .envs([("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", S3_SECRET)])
    }
}

/// A cluster whose data root is a directory or a bucket, reached only through HAProxy.
pub struct Site {
    pub cluster: Cluster,
    pub minio: Option<Minio>,
    pub hdfs: Option<Hdfs>,
    pub emulator: Option<Box<dyn Emulator>>,
}

impl Site {
    pub fn on_disk() -> Self {
        Self { cluster: Cluster::start(), minio: None, hdfs: None, emulator: None }
    }

    pub fn on_s3() -> Self {
        Self { minio: Some(Minio::start()), ..Self::on_disk() }
    }

    /// In `/data`.
    pub fn on_hdfs() -> Self {
        Self { hdfs: Some(Hdfs::start(Hadoop::without_kerberos())), ..Self::on_disk() }
    }

    /// Under the prefix `data`.
    pub fn on_emulator(emulator: impl Emulator + 'static) -> Self {
        Self { emulator: Some(Box::new(emulator)), ..Self::on_disk() }
    }

    pub fn is_bucket(&self) -> bool {
        self.minio.is_some() || self.emulator.is_some()
    }

    /// `wisk ARGS` on this site's data root.
    pub fn wisk(&self, args: &[&str]) -> Command {
        let mut command = self.cluster.wisk(args);
        if let Some(minio) = &self.minio {
            minio.point_at(&mut command);
        }
        if let Some(hdfs) = &self.hdfs {
            hdfs.hadoop.point_at(&mut command).env("WISK_DATA", "hdfs:///data");
        }
        if let Some(emulator) = &self.emulator {
            emulator.point_at(command.env("WISK_DATA", format!("{}/data", emulator.url())));
        }
        command
    }

    pub fn worker(&self, flags: &[&str]) -> WorkerProcess {
        self.cluster.worker_from(self.wisk(&["worker"]).args(flags))
    }

    /// The names in a folder as it is stored, with no help from wisk.
    pub fn stored_names(&self, folder: &str) -> Vec<String> {
        if let Some(hdfs) = &self.hdfs {
            return hdfs.names(&format!("/data/{folder}"));
        }
        if let Some(emulator) = &self.emulator {
            let prefix = format!("data/{folder}/").replace("//", "/");
            let name = |key: &String| key[prefix.len()..].split('/').next().unwrap().to_owned();
            return emulator
                .keys(&prefix)
                .iter()
                .map(name)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect();
        }
        let entries = std::fs::read_dir(self.stored(folder)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    pub fn is_stored(&self, path: &str) -> bool {
        let key = format!("data/{path}");
        match (&self.hdfs, &self.emulator) {
            (Some(hdfs), _) => hdfs.exists(&format!("/{key}")),
            (_, Some(emulator)) => emulator.keys(&key).contains(&key),
            _ => self.stored(path).exists(),
        }
    }

    /// Where a path lies on this machine. For MinIO an object is a folder there.
    pub fn stored(&self, path: &str) -> PathBuf {
        let bucket = self.minio.as_ref().map(|minio| minio.folder.path().join("disk/bucket/data"));
        bucket.unwrap_or(self.cluster.data.clone()).join(path)
    }

    /// Writes a file with no help from wisk.
    pub fn store(&self, path: &str, content: &str) {
        if let Some(hdfs) = &self.hdfs {
            return hdfs.write(&format!("/data/{path}"), content.as_bytes());
        }
        if let Some(emulator) = &self.emulator {
            return emulator.write(&format!("data/{path}"), content);
        }
        match &self.minio {
            Some(minio) => drop(minio.request("PUT", &format!("data/{path}"), content)),
            None => {
                std::fs::create_dir_all(self.stored(path).parent().unwrap()).unwrap();
                std::fs::write(self.stored(path), content).unwrap();
            }
        }
    }

    pub fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.cluster.client.put(&format!("/v1/files/{path}"), content.into()).expect(201);
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let listing = self.cluster.client.get(&format!("/v1/files/{folder}")).expect(200).json();
        let files = listing["files"].as_array().unwrap();
        files.iter().map(|file| file["name"].as_str().unwrap().to_owned()).collect()
    }

    pub fn inspect(&self, format: &str, path: &str) -> Vec<Value> {
        self.cluster.client.run("inspect", &[format, path])
    }

    pub fn wait_for_staging_to_empty(&self) {
        wait_until("the staging area to be empty", || {
            self.stored_names(".wisk-staging").is_empty()
        });
    }
}
