//! fake-gcs-server, an emulator of Google Cloud Storage.

use std::net::TcpStream;
use std::process::Command;

use reqwest::Method;
use serde_json::json;

use super::gcs_xml_adapter::{TOKEN, XmlAdapter};
use super::{Emulator, remove_variables};
use crate::{Client, Port, Process, Reply, tool};

pub struct FakeGcs {
    adapter: XmlAdapter,
    _server: Process,
    _port: Port,
    client: Client,
}

impl FakeGcs {
    pub fn start() -> Self {
        let port = Port::reserve();
        let mut server = Process::spawn(
            Command::new(tool("fake-gcs-server"))
                .args(["-scheme", "http", "-backend", "memory", "-log-level", "error"])
                .args(["-host", "127.0.0.1", "-port", &port.number.to_string()])
                .args(["-public-host", &port.to_string()]),
        );
        server.wait_for("fake-gcs-server to listen", |_| TcpStream::connect(port.to_string()).ok());
        let client = Client::new(&format!("http://{port}"));
        client.post("/storage/v1/b", &json!({ "name": "bucket" })).expect(200);
        Self { adapter: XmlAdapter::start(&client.url), _server: server, _port: port, client }
    }
}

impl Emulator for FakeGcs {
    fn url(&self) -> &'static str {
        "gs://bucket"
    }

    fn point_at(&self, command: &mut Command) {
        remove_variables(command, &["GOOGLE_", "GCE_", "SERVICE_ACCOUNT"]);
        command.env("GOOGLE_BASE_URL", &self.adapter.url).env("GOOGLE_BEARER_TOKEN", TOKEN);
    }

    fn keys(&self, prefix: &str) -> Vec<String> {
        let request = self.client.request(Method::GET, "/storage/v1/b/bucket/o");
        let listing = Reply::to(request.query(&[("prefix", prefix)])).expect(200).json();
        let objects = listing["items"].as_array().into_iter().flatten();
        objects.map(|object| object["name"].as_str().unwrap().to_owned()).collect()
    }

    fn write(&self, key: &str, content: &str) {
        let request = self.client.request(Method::POST, "/upload/storage/v1/b/bucket/o");
        let request = request.query(&[("uploadType", "media"), ("name", key)]);
        Reply::to(request.body(content.to_owned())).expect(200);
    }
}
