//! TLS from HAProxy to workers, and between them.

use std::sync::Arc;

use super::*;

/// A cluster whose HAProxy trusts `ca`, which has issued `worker` with the name `wisk`.
fn start() -> (Cluster, Certificates) {
    let (mut cluster, certificates) = (Cluster::start(), Certificates::with_authorities());
    certificates.issue("worker", "ca", "wisk");
    let config = fs::read_to_string(cluster.haproxy.config()).unwrap();
    let ca = certificates.path("ca.crt");
    fs::write(cluster.haproxy.config(), format!("{config}    default-server ca-file {ca}\n"))
        .unwrap();
    cluster.haproxy.restart();
    (cluster, certificates)
}

fn with_ca_file(proxy: &str, certificates: &Certificates) -> String {
    format!("{proxy}?ca-file={}", certificates.path("ca.crt"))
}

/// A worker that shows the certificate `own`, and trusts `ca`.
fn worker(cluster: &Cluster, certificates: &Certificates, own: &str, ca: &str) -> Command {
    with_tls(cluster, &["worker", "--slots", "1"], certificates, [own, ca])
}

fn with_tls(
    cluster: &Cluster,
    args: &[&str],
    certificates: &Certificates,
    [own, ca]: [&str; 2],
) -> Command {
    let mut command = cluster.wisk(args);
    command
        .env("WISK_PROXY", with_ca_file(&cluster.haproxy.admin_url(), certificates))
        .env("WISK_TLS_CERT", certificates.path(&format!("{own}.crt")))
        .env("WISK_TLS_KEY", certificates.path(&format!("{own}.key")))
        .env("WISK_TLS_CA", certificates.path(&format!("{ca}.crt")));
    command
}

/// A new server counts as up even before its first check.
fn wait_for_passed_checks(cluster: &Cluster, count: usize) {
    wait_until("health checks to pass", || {
        cluster.haproxy.command("show stat wisk 4 -1").matches("L7OK").count() == count
    });
}

/// Asserts that the port answers over TLS, under the name `wisk`, and not without.
fn assert_speaks_only_tls(address: &str, certificates: &Certificates) {
    let curl = |args: &[&str]| {
        Command::new(tool("curl")).args(["--silent", "--noproxy", "*"]).args(args).finish()
    };
    let (route, ca) = (format!("wisk:443:{address}"), certificates.path("ca.crt"));
    curl(&["--cacert", &ca, "--connect-to", &route, "https://wisk/"]).success();
    assert_ne!(curl(&[&format!("http://{address}/")]).code, Some(0));
}

#[test]
fn a_job_shuffles_between_workers_whose_ports_speak_only_tls() {
    let (cluster, certificates) = start();
    let ports = [(); 2].map(|()| Port::reserve());
    let mut commands = ports.each_ref().map(|port| {
        let mut command = worker(&cluster, &certificates, "worker", "ca");
        command.env("WISK_INTERNAL_LISTEN", port.to_string()).env("WISK_LEASE_SECS", "120");
        command
    });
    // As a cluster manager hands them to a machine that has no files of ours.
    for (variable, file) in [("CERT", "worker.crt"), ("KEY", "worker.key"), ("CA", "ca.crt")] {
        commands[1].env(format!("WISK_TLS_{variable}"), certificates.text(file));
    }
    let fleet = Fleet { sql: cluster.sql(), cluster };
    let executor = fleet.node_from(commands[1].args(["--drivers", "0"]), &["map"]);
    let nodes = [fleet.node_from(&mut commands[0], &["map"]), executor];
    wait_for_passed_checks(&fleet.cluster, 2);
    fleet.cluster.client.upload("gated");

    let job = fleet.submit("sums", 1);
    job.spread(&nodes, 0, "map");
    job.assert_right();
    for (node, internal_port) in nodes.iter().zip(&ports) {
        assert_speaks_only_tls(node.client.url.strip_prefix("https://").unwrap(), &certificates);
        assert_speaks_only_tls(&internal_port.to_string(), &certificates);
    }
}

#[test]
fn a_worker_with_another_authority_or_name_gets_no_request_and_no_task() {
    let (cluster, certificates) = start();
    certificates.issue("foreign", "stranger", "wisk");
    certificates.issue("misnamed", "ca", "other");
    let mut outsiders =
        [("foreign", "stranger", "wisk"), ("misnamed", "ca", "other")].map(|(own, ca, name)| {
            let mut command = worker(&cluster, &certificates, own, ca);
            if name == "other" {
                // It would tell HAProxy to expect its own name.
                command.env_remove("WISK_PROXY");
            }
            Process::spawn(command.args(["--tls-name", name, "--drivers", "0"]))
        });
    outsiders.iter_mut().for_each(|outsider| drop(outsider.wait_until_ready()));
    wait_until("HAProxy to refuse the certificate", || {
        cluster.haproxy.command("show stat wisk 4 -1").contains("L6RSP")
    });
    assert_eq!(cluster.haproxy.serving(), [""; 0]);

    let mut driver = Process::spawn(&mut worker(&cluster, &certificates, "worker", "ca"));
    let address = driver.wait_until_ready().replace("https://", "");
    wait_until("the worker to serve", || cluster.haproxy.serving() == [address.as_str()]);
    assert_eq!(cluster.client.run("paced", &["40", "100"]).len(), 1);
    assert_eq!(cluster.sql().value::<i64>("select count(distinct worker) from wisk.tasks"), 1);
    outsiders.iter_mut().for_each(|outsider| outsider.wait_for_log("a TLS handshake failed"));
}

#[test]
fn the_launcher_prunes_only_dead_workers_through_the_data_plane_stand_in() {
    let (cluster, certificates) = start();
    let cluster = Arc::new(cluster);
    let api = DataPlaneStandIn::start(cluster.clone());
    let proxy = with_ca_file(&api.url(), &certificates);
    let mut workers = [(); 2].map(|()| {
        Process::spawn(worker(&cluster, &certificates, "worker", "ca").env("WISK_PROXY", &proxy))
    });
    wait_for_passed_checks(&cluster, 2);
    let _launcher = Process::spawn(
        cluster.wisk(&["launcher", "--manager", "external"]).env("WISK_PROXY", &proxy),
    );
    workers[0].kill();
    assert_eq!(cluster.wait_for_workers(1), [workers[1].pid()]);
    cluster.client.run("hello", &[]);

    // Only a launcher that can read a worker's answer sees that this entry is not that worker's.
    let address = cluster.haproxy.servers().remove(0);
    cluster.haproxy.command(&format!("add server wisk/wisk-stale {address}"));
    cluster.haproxy.command("enable server wisk/wisk-stale");
    let mut disabled = Vec::new();
    wait_until("the stale entry to be disabled", || {
        disabled = cluster.haproxy.list().into_iter().filter(|it| it.in_maintenance).collect();
        !disabled.is_empty()
    });
    assert_eq!(disabled.iter().map(|it| &it.name).collect::<Vec<_>>(), ["wisk-stale"]);
}

#[test]
fn a_launcher_keeps_workers_that_share_one_self_signed_certificate() {
    let (mut cluster, certificates) = start();
    certificates.self_signed("ca", "wisk");
    cluster.haproxy.restart();
    let args = ["launcher", "--manager", "processes", "--workers", "2"];
    let _sweeper = crate::launcher::sweeper(&cluster);
    let mut launcher = Process::spawn(&mut with_tls(&cluster, &args, &certificates, ["ca", "ca"]));
    let pids = cluster.wait_for_workers(2);
    wait_for_passed_checks(&cluster, 2);
    cluster.client.run("hello", &[]);

    signal(pids[0], Signal::STOP);
    launcher.wait_for_log("replacing a worker that does not answer");
    wait_until("a new worker", || cluster.wait_for_workers(2) != pids);
    assert_eq!(cluster.wait_for_workers(2)[0], pids[1]);
}

#[test]
fn settings_that_cannot_work_are_refused_at_the_start() {
    let (cluster, certificates) = start();
    let damaged_key = certificates.text("worker.key").replace("-----END", "");
    for (variable, value, cause) in [
        ("WISK_TLS_CA", certificates.path("stranger.crt"), "be signed by a CA in"),
        ("WISK_TLS_CA", certificates.path("absent.crt"), "cannot read"),
        ("WISK_TLS_NAME", "other".to_owned(), "have the name `other`"),
        ("WISK_TLS_NAME", "a; b".to_owned(), "is not a DNS name"),
        ("WISK_TLS_KEY", certificates.path("ca.key"), "is not that of the certificate"),
        ("WISK_TLS_KEY", damaged_key.clone(), "--tls-key holds no PEM private key"),
        ("WISK_TLS_CERT", damaged_key.clone(), "--tls-cert holds no PEM certificate"),
        ("WISK_PROXY", cluster.haproxy.admin_url(), "add ca-file="),
    ] {
        let output = worker(&cluster, &certificates, "worker", "ca").env(variable, value).finish();
        output.failure(2, &[cause]);
        assert!(!output.stderr.contains(damaged_key.lines().nth(1).unwrap()));
    }
    let mut without_key = worker(&cluster, &certificates, "worker", "ca");
    without_key.env_remove("WISK_TLS_KEY").finish().failure(2, &["--tls-key"]);
    let proxy = with_ca_file(&cluster.haproxy.admin_url(), &certificates);
    cluster.wisk(&["worker", "--proxy", &proxy]).finish().failure(2, &["needs --tls-cert"]);
}
