//! Azurite, Microsoft's emulator of Azure Blob Storage.

use std::net::TcpStream;
use std::process::Command;

use reqwest::Method;
use tempfile::TempDir;

use super::{Emulator, remove_variables};
use crate::{Client, Finish, Port, Process, Reply, root, scratch, tool};

const ACCOUNT: &str = "tester";
/// In Base64, as Azure gives keys.
const KEY: &str = "YS1zZWNyZXQtZm9yLXRlc3Rz";
const PERMISSIONS: &str = "racwdl";
const EXPIRY: &str = "2099-01-01T00:00:00Z";
const VERSION: &str = "2020-10-02";

pub struct Azurite {
    _server: Process,
    pub port: Port,
    /// A shared access signature that allows everything in the container.
    pub sas_token: String,
    client: Client,
    _folder: TempDir,
}

impl Azurite {
    pub fn start() -> Self {
        let (port, folder) = (Port::reserve(), scratch());
        let program = root().join("tests/deploy/azurite/node_modules/.bin/azurite-blob");
        let mut server = Process::spawn(
            Command::new(program)
                .args(["--blobHost", "127.0.0.1", "--blobPort", &port.number.to_string()])
                .args(["--disableTelemetry", "--inMemoryPersistence", "--silent"])
                .env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{KEY}"))
                .current_dir(&folder),
        );
        server.wait_for("Azurite to listen", |_| TcpStream::connect(port.to_string()).ok());
        let client = Client::new(&format!("http://{port}/{ACCOUNT}/bucket"));
        // Each empty line is a field that is not used, such as the start time.
        let account = format!("{ACCOUNT}\n{PERMISSIONS}\nb\nc\n\n{EXPIRY}\n\n\n{VERSION}\n");
        let creation = format!("?restype=container&ss=b&srt=c&{}", sign(&account));
        client.put(&creation, "").expect(201);
        let container = format!(
            "{PERMISSIONS}\n\n{EXPIRY}\n/blob/{ACCOUNT}/bucket\n\n\n\n{VERSION}\nc\n\n\n\n\n\n"
        );
        let sas_token = format!("sr=c&{}", sign(&container));
        Self { _server: server, port, sas_token, client, _folder: folder }
    }

    /// The value of `AZURE_STORAGE_ENDPOINT` for a server at this URL.
    pub fn endpoint(server: &str) -> String {
        format!("{server}/{ACCOUNT}")
    }
}

/// The fields that every shared access signature has.
fn sign(text: &str) -> String {
    let script = "const [, key, text] = process.argv;
        const hmac = crypto.createHmac('sha256', Buffer.from(key, 'base64'));
        encodeURIComponent(hmac.update(text).digest('base64'))";
    let signature = Command::new(tool("node")).args(["--print", script, KEY, text]).finish();
    format!("sv={VERSION}&sp={PERMISSIONS}&se={EXPIRY}&sig={}", signature.success().trim())
}

impl Emulator for Azurite {
    fn url(&self) -> &'static str {
        "az://bucket"
    }

    fn point_at(&self, command: &mut Command) {
        remove_variables(command, &["AZURE_"]);
        command
            .env("AZURE_STORAGE_ENDPOINT", Self::endpoint(&format!("http://{}", self.port)))
            .envs([("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT), ("AZURE_STORAGE_ACCOUNT_KEY", KEY)]);
    }

    fn keys(&self, prefix: &str) -> Vec<String> {
        let path = format!("?restype=container&comp=list&{}", self.sas_token);
        let request = self.client.request(Method::GET, &path).query(&[("prefix", prefix)]);
        let listing = Reply::to(request).expect(200).text();
        let names = listing.split("<Name>").skip(1);
        names.map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
    }

    fn write(&self, key: &str, content: &str) {
        let request = self.client.request(Method::PUT, &format!("/{key}?{}", self.sas_token));
        Reply::to(request.header("x-ms-blob-type", "BlockBlob").body(content.to_owned()))
            .expect(201);
    }
}
