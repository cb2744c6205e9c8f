//! Real data in and out, on disk and on a real MinIO.

mod api;
mod commit;
mod jobs;
mod limits;
mod peers;

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use wisk_tests::*;

const SECRET: &str = "a-secret-for-tests";

struct Minio {
    _server: Process,
    port: Port,
    folder: TempDir,
}

impl Minio {
    fn start() -> Self {
        let (port, folder) = (Port::reserve(), scratch());
        std::fs::create_dir_all(folder.path().join("disk/bucket")).unwrap();
        let mut server = Process::spawn(
            Command::new(tool("minio"))
                .args(["server", "--address", &port.to_string(), "--certs-dir", "certs", "disk"])
                .current_dir(&folder)
                .envs([("MINIO_ROOT_USER", "tester"), ("MINIO_ROOT_PASSWORD", SECRET)])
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

    /// Static credentials and nothing else, so that the client looks for none anywhere.
    fn point_at<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command
            .env("WISK_DATA", "s3://bucket/data")
            .env("AWS_ENDPOINT", format!("http://{}", self.port))
            .envs([("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", SECRET)])
    }
}

/// A cluster whose data root is a directory or a bucket, reached only through HAProxy.
struct Site {
    cluster: Cluster,
    minio: Option<Minio>,
}

impl Site {
    fn on_disk() -> Self {
        Self { cluster: Cluster::start(), minio: None }
    }

    fn on_s3() -> Self {
        Self { cluster: Cluster::start(), minio: Some(Minio::start()) }
    }

    fn worker(&self, flags: &[&str]) -> Worker {
        let mut command = self.cluster.wisk(&["worker"]);
        if let Some(minio) = &self.minio {
            minio.point_at(&mut command);
        }
        self.cluster.worker_from(command.args(flags))
    }

    /// Where a path lies on this machine. For MinIO an object is a folder there.
    fn stored(&self, path: &str) -> PathBuf {
        let bucket = self.minio.as_ref().map(|minio| minio.folder.path().join("disk/bucket/data"));
        bucket.unwrap_or(self.cluster.data.clone()).join(path)
    }

    fn put(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.cluster.client.put(&format!("/v1/files/{path}"), content.into()).expect(201);
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let listing = self.cluster.client.get(&format!("/v1/files/{folder}")).expect(200).json();
        let files = listing["files"].as_array().unwrap();
        files.iter().map(|file| file["name"].as_str().unwrap().to_owned()).collect()
    }

    fn inspect(&self, format: &str, path: &str) -> Vec<Value> {
        self.cluster.client.run("inspect", &[format, path])
    }

    fn wait_for_staging_to_empty(&self) {
        let staged = || std::fs::read_dir(self.stored(".wisk-staging")).map_or(0, Iterator::count);
        wait_until("the staging area to be empty", || staged() == 0);
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}
