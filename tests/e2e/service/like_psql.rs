//! wisk reaches Postgres as psql does. Each case runs both, on the same URL and environment.

use std::fs;
use std::process::Command;

use Login::*;
use wisk_tests::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Login {
    Plain,
    Encrypted,
    /// With what wisk says.
    Refused(&'static str),
}

/// A server whose role `app` owns the database `app`, and is no superuser.
struct Server {
    postgres: Postgres,
    certificates: Certificates,
}

impl Server {
    fn start() -> Self {
        let (postgres, certificates) = (Postgres::start(), Certificates::with_authorities());
        let sql = postgres.sql();
        sql.execute("create role app login password 'a?b=c&d#e'");
        sql.execute("create database app owner app");
        Self { postgres, certificates }
    }

    /// Restarts with these settings, and `pg_hba.conf`'s method. `$` is the certificates' folder.
    fn configure(&mut self, method: &str, settings: &str) {
        let folder = self.postgres.data_dir();
        let settings = format!("log_connections = on\n{}\n", self.expand(settings));
        fs::write(folder.join("postgresql.auto.conf"), settings).unwrap();
        let kind = if method == "cert" { "hostssl" } else { "host" };
        fs::write(folder.join("pg_hba.conf"), format!("{kind} app app 127.0.0.1/32 {method}\n"))
            .unwrap();
        self.postgres.restart();
    }

    fn show_certificate(&mut self, name: &str, more_settings: &str) {
        let settings =
            format!("ssl = on\nssl_cert_file = '$/{name}.crt'\nssl_key_file = '$/{name}.key'");
        self.configure("trust", &format!("{settings}\n{more_settings}"));
    }

    fn expand(&self, text: &str) -> String {
        let text = text.replace('$', self.certificates.folder().to_str().unwrap());
        text.replace("{port}", &self.postgres.port.number.to_string())
    }

    /// Runs a client with only these `PG…` variables, and with the certificates' folder as its home.
    fn log_in(&self, command: &mut Command, variables: &str) -> Result<Login, String> {
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PG")) {
            command.env_remove(name);
        }
        let variables = self.expand(variables);
        command.envs(variables.split_whitespace().map(|it| it.split_once('=').unwrap()));
        let logged_before = self.postgres.log().len();
        let output = command.env("HOME", self.certificates.folder()).finish();
        if output.code != Some(0) {
            return Err(output.stderr);
        }
        let log = self.postgres.log().split_off(logged_before);
        let line = log.lines().find(|line| line.contains("connection authorized")).unwrap();
        Ok(if line.contains("SSL enabled") { Encrypted } else { Plain })
    }

    #[track_caller]
    fn check_each(&self, url: &str, variables: &str, of_psql: Login, of_wisk: Login) {
        let url = self.expand(url);
        let mut psql = Command::new(tool("psql-16-or-later"));
        psql.args(["--no-psqlrc", "--no-password", "--command", "select", "--dbname", &url]);
        match (self.log_in(&mut psql, variables), of_psql) {
            (Err(_), Refused(_)) => {}
            (login, _) => assert_eq!(login, Ok(of_psql), "psql: {url} {variables}"),
        }
        match (self.log_in(&mut wisk(["migrate", "--database-url", &url]), variables), of_wisk) {
            (Err(message), Refused(cause)) => assert!(message.contains(cause), "{url}: {message}"),
            (login, _) => assert_eq!(login, Ok(of_wisk), "wisk: {url} {variables}"),
        }
    }

    /// Checks each `(query, variables, outcome)` on `postgres://app@localhost:PORT/app?QUERY`.
    #[track_caller]
    fn check(&self, cases: &[(&str, &str, Login)]) {
        for &(query, variables, login) in cases {
            self.check_each(&format!("{URL}?{query}"), variables, login, login);
        }
    }
}

const URL: &str = "postgres://app@localhost:{port}/app";
const NO_TLS: Login = Refused("server does not support TLS");
const UNKNOWN_ISSUER: Login = Refused("UnknownIssuer");
const WRONG_NAME: Login = Refused("not valid for name");
const WEAK_MODE: Login = Refused("sslrootcert=system needs sslmode=verify-full");

#[test]
fn sslrootcert_system_means_verify_full() {
    let mut server = Server::start();
    let system = "SSL_CERT_FILE=$/ca.crt";
    server.configure("trust", "");
    server.check(&[
        ("sslrootcert=system", system, NO_TLS),
        ("", "PGSSLROOTCERT=system SSL_CERT_FILE=$/ca.crt", NO_TLS),
    ]);
    server.certificates.issue("server", "ca", "localhost");
    server.show_certificate("server", "");
    server.check(&[
        ("sslrootcert=system", system, Encrypted),
        ("sslrootcert=system&sslmode=verify-full", system, Encrypted),
        ("sslrootcert=system&host=127.0.0.1", system, WRONG_NAME),
        ("sslrootcert=system", "SSL_CERT_FILE=$/stranger.crt", Refused("BadSignature")),
        ("sslrootcert=system&sslmode=disable", system, WEAK_MODE),
        ("sslrootcert=system&sslmode=prefer", system, WEAK_MODE),
        ("sslrootcert=system&sslmode=verify-ca", system, WEAK_MODE),
        ("sslrootcert=system", "PGSSLMODE=require SSL_CERT_FILE=$/ca.crt", WEAK_MODE),
    ]);
}

#[test]
fn variables_give_what_the_url_leaves_out() {
    let mut server = Server::start();
    server.configure("trust", "");
    server.check(&[
        ("", "", Plain),
        ("", "PGSSLMODE=require", NO_TLS),
        ("sslmode=prefer", "PGSSLMODE=require", Plain),
        ("", "PGCHANNELBINDING=require", Refused("channel binding")),
        ("", "PGSSLMODE=strict", Refused("no sslmode `strict`")),
    ]);
    let place = "PGHOST=localhost PGPORT={port} PGUSER=app PGDATABASE=app";
    server.check_each("postgres://", place, Plain, Plain);

    server.certificates.issue("server", "ca", "localhost");
    server.show_certificate("server", "");
    server.check(&[
        ("", "", Encrypted),
        ("", "PGSSLMODE=disable", Plain),
        ("sslmode=require", "PGSSLMODE=disable", Encrypted),
        ("", "PGSSLMODE=verify-full PGSSLROOTCERT=$/ca.crt", Encrypted),
        ("host=127.0.0.1", "PGSSLMODE=verify-full PGSSLROOTCERT=$/ca.crt", WRONG_NAME),
        ("", "PGSSLMODE=require PGSSLROOTCERT=$/stranger.crt", Refused("BadSignature")),
        ("sslmode=verify-ca", "", Refused("needs sslrootcert")),
    ]);
    let pairs = "host=localhost port={port} user=app sslmode=verify-full sslrootcert='$/ca.crt'";
    server.check_each(pairs, "", Encrypted, Encrypted);

    let default_root = server.certificates.folder().join(".postgresql/root.crt");
    fs::create_dir(default_root.parent().unwrap()).unwrap();
    for (root, login) in [("ca.crt", Encrypted), ("stranger.crt", Refused("BadSignature"))] {
        fs::copy(server.certificates.path(root), &default_root).unwrap();
        server.check(&[("sslmode=require", "", login), ("sslmode=verify-full", "", login)]);
    }
}

#[test]
fn certificates_from_the_short_openssl_recipes_work_in_every_mode() {
    let mut server = Server::start();
    server.certificates.issue_simple("server", "ca", "localhost", 2);
    for version in ["TLSv1.2", "TLSv1.3"] {
        server.show_certificate("server", &format!("ssl_max_protocol_version = '{version}'"));
        server.check(&[
            ("sslmode=prefer", "", Encrypted),
            ("sslmode=require", "", Encrypted),
            ("sslmode=verify-full&sslrootcert=$/ca.crt", "", Encrypted),
        ]);
    }
    server.check(&[
        ("sslmode=verify-ca&sslrootcert=$/ca.crt&host=127.0.0.1", "", Encrypted),
        ("sslmode=verify-full&sslrootcert=$/ca.crt&host=127.0.0.1", "", WRONG_NAME),
        ("sslmode=verify-ca&sslrootcert=$/stranger.crt", "", Refused("invalid peer certificate")),
    ]);

    server.certificates.issue_simple("expired", "ca", "localhost", -1);
    server.show_certificate("expired", "");
    server.check(&[
        ("sslmode=require", "", Encrypted),
        ("sslmode=verify-ca&sslrootcert=$/ca.crt", "", Refused("xpired")),
    ]);

    server.certificates.self_signed("own", "localhost");
    server.show_certificate("own", "");
    server.check(&[
        ("sslmode=verify-full&sslrootcert=$/own.crt", "", Encrypted),
        ("sslmode=verify-full&sslrootcert=$/own.crt&host=127.0.0.1", "", WRONG_NAME),
        ("sslmode=verify-full&sslrootcert=$/ca.crt", "", Refused("invalid peer certificate")),
    ]);

    // An alternative name overrules the subject's.
    server.certificates.issue("localhost", "ca", "elsewhere");
    server.show_certificate("localhost", "");
    server.check(&[("sslmode=verify-full&sslrootcert=$/ca.crt", "", WRONG_NAME)]);
}

#[test]
fn a_client_certificate_may_be_version_1() {
    let mut server = Server::start();
    server.certificates.issue("server", "ca", "localhost");
    server.certificates.issue_simple("app", "ca", "app", 2);
    let files =
        "ssl_cert_file = '$/server.crt'\nssl_key_file = '$/server.key'\nssl_ca_file = '$/ca.crt'";
    server.configure("cert", &format!("ssl = on\n{files}"));
    server.check(&[
        ("sslcert=$/app.crt&sslkey=$/app.key", "", Encrypted),
        ("", "PGSSLCERT=$/app.crt PGSSLKEY=$/app.key", Encrypted),
        ("sslcert=$/app.crt&sslkey=$/server.key", "", Refused("is not that of the certificate")),
        ("", "", Refused("requires a valid client certificate")),
    ]);
}

#[test]
fn a_password_may_hold_a_question_mark() {
    let mut server = Server::start();
    server.configure("scram-sha-256", "");
    for (url, variables, login) in [
        ("postgres://app:a?b=c&d#e@localhost:{port}/app", "", Plain),
        ("postgres://app:a?b=c&d#e@localhost:{port}/app?sslmode=require", "", NO_TLS),
        ("postgres://app:a%3Fb=c&d%23e@localhost:{port}", "PGPASSWORD=wrong", Plain),
        ("postgres://app@localhost:{port}?password=a?b%3Dc%26d#e", "", Plain),
        (URL, "PGPASSWORD=a?b=c&d#e", Plain),
        ("postgres://app:a?wrong@localhost:{port}", "", Refused("password authentication failed")),
    ] {
        server.check_each(url, variables, login, login);
    }
    let url = server.expand("postgres://app:a?b=c&d#e@localhost:{port}/app");
    // The shell's parent is psql, whose arguments every user of the machine can read.
    let mut psql =
        wisk(["psql", "--database-url", &url, "--", "-c", r"\! cat /proc/$PPID/cmdline"]);
    let arguments = psql.finish().success().to_owned();
    assert!(arguments.contains("localhost") && !arguments.contains("d#e"), "{arguments}");
}

#[test]
fn sslmode_does_not_apply_to_a_unix_socket() {
    let mut server = Server::start();
    let folder = server.postgres.data_dir();
    fs::write(folder.join("pg_hba.conf"), "local app app trust\n").unwrap();
    fs::write(folder.join("postgresql.auto.conf"), "log_connections = on\n").unwrap();
    server.postgres.restart();
    let url = format!("postgres://app@/app?port={{port}}&host={}", folder.display());
    server.check_each(&url, "PGSSLMODE=require", Plain, Plain);
}

#[test]
fn where_wisk_differs_from_psql() {
    let mut server = Server::start();
    server.certificates.issue("server", "ca", "localhost");
    server.show_certificate("server", "");
    server.certificates.self_signed("other", "other");
    let check = |query, of_psql, of_wisk| {
        server.check_each(&format!("{URL}?{query}"), "", of_psql, of_wisk);
    };
    check("sslmode=prefer&sslrootcert=$/other.crt", Plain, UNKNOWN_ISSUER);
    check("sslmode=require&sslrootcert=$/absent.crt", Encrypted, Refused("absent.crt"));
    let url = format!("{URL}?sslmode=disable");
    server.check_each(&url, "PGSSLROOTCERT=system", WEAK_MODE, Plain);
    let url = format!("{URL}?sslmode=verify-full");
    server.check_each(&url, "SSL_CERT_FILE=$/ca.crt", Refused("no root file"), Encrypted);
    check("sslmode=allow", Plain, Encrypted);
}
