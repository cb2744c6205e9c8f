//! MIT Kerberos's KDC, with a keytab for each user of a Hadoop cluster.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::wait_for_port;
use crate::{Finish, Process, tool};

/// [`HADOOP_USER`](super::HADOOP_USER)'s.
pub const PRINCIPAL: &str = "alice/edge.example@WISK.TEST";
const PORT: u16 = 8800;

pub(super) struct Kdc {
    _server: Process,
}

impl Kdc {
    /// Leaves `krb5.conf` and `USER.keytab` in `folder`.
    pub fn start(folder: &Path) -> Self {
        let config = folder.join("krb5.conf");
        let settings = format!(
            "[libdefaults]
             default_realm = WISK.TEST
             dns_canonicalize_hostname = false
             qualify_shortname = \"\"
             dns_lookup_kdc = false
             udp_preference_limit = 1
             [realms]
             WISK.TEST = {{
               kdc = 127.0.0.1:{PORT}
               kdc_listen = 127.0.0.1:{PORT}
               kdc_tcp_listen = 127.0.0.1:{PORT}
               database_name = {folder}/principals
               key_stash_file = {folder}/stash
             }}
             [logging]
             default = STDERR
            ",
            folder = folder.display()
        );
        fs::write(&config, settings).unwrap();
        let program = |name: &str| {
            let mut command = Command::new(tool(name));
            command
                .current_dir(folder)
                .env("KRB5_CONFIG", &config)
                .env("KRB5_KDC_PROFILE", &config);
            command
        };
        program("kdb5_util")
            .args(["create", "-s", "-P", "a password for tests"])
            .finish()
            .success();
        for (principal, keytab) in [
            ("hadoop/localhost", "hadoop.keytab"),
            ("HTTP/localhost", "hadoop.keytab"),
            (PRINCIPAL, "alice.keytab"),
            ("mallory/edge.example", "mallory.keytab"),
        ] {
            program("kadmin.local").args(["addprinc", "-randkey", principal]).finish().success();
            program("kadmin.local").args(["ktadd", "-k", keytab, principal]).finish().success();
        }
        let mut server = Process::spawn(program("krb5kdc").arg("-n"));
        wait_for_port(&mut server, PORT);
        Self { _server: server }
    }
}
