//! Hadoop's real servers, run from the jars that `scripts/setup.sh hadoop` installs. They take
//! their usual ports, so a test must be [`in_namespaces`](crate::in_namespaces).

mod hdfs;
mod kerberos;
mod yarn;

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub use self::hdfs::Hdfs;
use self::kerberos::Kdc;
pub use self::kerberos::PRINCIPAL;
pub use self::yarn::Yarn;
use crate::namespace::is_in_namespaces;
use crate::{Finish, Process, root, scratch, tool};

/// The superuser, whom the servers run as.
const SUPERUSER: &str = "hadoop";
/// Whom wisk runs as.
pub const HADOOP_USER: &str = "alice";

const JVM_OPTIONS: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Xms64m \
    -Xmx512m -Djava.net.preferIPv4Stack=true --add-opens=java.base/java.lang=ALL-UNNAMED";
const LOG_SETTINGS: &str = "log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.Target=System.err
log4j.appender.console.layout=org.apache.log4j.PatternLayout
log4j.appender.console.layout.ConversionPattern=%d{ABSOLUTE} %p %c{1}: %m%n
log4j.logger.org.apache.hadoop.hdfs.server.namenode.FSNamesystem.audit=WARN
";

/// What the servers of one cluster share: a folder, a configuration, and perhaps a KDC.
pub struct Hadoop {
    kdc: Option<Kdc>,
    folder: TempDir,
}

impl Hadoop {
    pub fn without_kerberos() -> Self {
        Self::new(false)
    }

    pub fn with_kerberos() -> Self {
        Self::new(true)
    }

    fn new(has_kerberos: bool) -> Self {
        assert!(is_in_namespaces(), "Hadoop's servers listen on every address");
        let folder = scratch();
        let hadoop = Self { kdc: has_kerberos.then(|| Kdc::start(folder.path())), folder };
        // The servers want these on the class path, and Maven's jars lack them.
        for server in ["hdfs", "datanode"] {
            fs::create_dir_all(hadoop.path(&format!("conf/webapps/{server}"))).unwrap();
        }
        fs::write(hadoop.path("conf/log4j.properties"), LOG_SETTINGS).unwrap();
        hadoop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes `conf/NAME.xml` from lines of `NAME=VALUE`, in which `@FOLDER@` is the cluster's.
    /// `secure` is added if there is Kerberos.
    fn configure(&self, name: &str, settings: &str, secure: &str) {
        let lines = settings.lines().chain(secure.lines().filter(|_| self.kdc.is_some()));
        let properties: String = (lines.filter_map(|line| line.trim().split_once('=')))
            .map(|(name, value)| {
                format!("<property><name>{name}</name><value>{value}</value></property>\n")
            })
            .collect();
        let properties = properties.replace("@FOLDER@", self.folder.path().to_str().unwrap());
        let file = self.path(&format!("conf/{name}.xml"));
        fs::write(file, format!("<configuration>\n{properties}</configuration>\n")).unwrap();
    }

    /// Gives a client the cluster's configuration, and no ticket.
    pub fn point_at<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("HADOOP_CONF_DIR", self.path("conf"))
            .env("HADOOP_USER_NAME", HADOOP_USER)
            .env("KRB5_CONFIG", self.path("krb5.conf"))
            .env("KRB5CCNAME", "MEMORY:")
    }

    /// `class` is in `org.apache`.
    fn java(&self, class: &str) -> Command {
        let java = tool("java").canonicalize().unwrap();
        let kerberos = format!("-Djava.security.krb5.conf={}", self.path("krb5.conf").display());
        let mut command = Command::new(&java);
        command.env_clear().current_dir(&self.folder).arg(format!("org.apache.{class}"));
        self.point_at(&mut command)
            .env("HADOOP_USER_NAME", SUPERUSER)
            .env("PATH", "/usr/bin:/bin")
            .env("JAVA_HOME", java.ancestors().nth(2).unwrap())
            .env("JAVA_TOOL_OPTIONS", format!("{JVM_OPTIONS} {kerberos}"))
            .env("CLASSPATH", format!("{}:{}", self.path("conf").display(), jars()));
        command
    }

    /// Sends a request to a web server of the cluster, and gives the status and the body. `user` is
    /// the superuser, [`HADOOP_USER`] or `mallory`. The URL must have a query.
    pub fn request(&self, user: &str, method: &str, url: &str, body: &[u8]) -> (u16, Vec<u8>) {
        let [sent, received] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let mut curl = Command::new(tool("curl"));
        curl.args(["--silent", "--globoff", "--noproxy", "*", "--location-trusted"]);
        curl.args(["--request", method, "--write-out", "%{http_code}", "--output"]);
        curl.arg(received.path());
        if !body.is_empty() {
            fs::write(&sent, body).unwrap();
            curl.args(["--header", "Content-Type: application/octet-stream", "--data-binary"]);
            curl.arg(format!("@{}", sent.path().display()));
        }
        if self.kdc.is_some() {
            self.point_at(&mut curl).args(["--negotiate", "--user", ":", url]);
            curl.env("KRB5_CLIENT_KTNAME", self.keytab(user));
        } else {
            curl.arg(format!("{url}&user.name={user}"));
        }
        (curl.finish().stdout.parse().unwrap(), fs::read(received).unwrap())
    }

    pub fn keytab(&self, user: &str) -> PathBuf {
        self.path(&format!("{user}.keytab"))
    }
}

/// As a class path.
fn jars() -> String {
    let folder = root().join("target/tools/hadoop");
    assert!(folder.is_dir(), "Hadoop is not installed: run `scripts/setup.sh hadoop`");
    format!("{}/*", folder.display())
}

fn wait_for_port(server: &mut Process, port: u16) {
    server.wait_for(&format!("port {port}"), |_| TcpStream::connect(("127.0.0.1", port)).ok());
}
