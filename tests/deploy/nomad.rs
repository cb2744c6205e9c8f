//! A real Nomad agent, on loopback, with everything that would call out turned off.

use std::fs;
use std::process::Command;
use std::time::Instant;

use tempfile::TempDir;
use wisk_tests::*;

struct Nomad {
    _agent: Process,
    ports: [Port; 3],
    folder: TempDir,
}

impl Nomad {
    fn start() -> Self {
        Self::start_with(&json!({}))
    }

    /// `more` is a further file of the agent's configuration.
    fn start_with(more: &Value) -> Self {
        let (folder, ports) = (scratch(), [(); 3].map(|()| Port::reserve()));
        let [http, rpc, serf] = ports.each_ref().map(|port| port.number);
        let nowhere = format!("unix://{}/none.sock", folder.path().display());
        let config = json!({
            "bind_addr": "127.0.0.1",
            "disable_update_check": true,
            "ports": { "http": http, "rpc": rpc, "serf": serf },
            "advertise": { "http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1" },
            "consul": {
                "address": nowhere,
                "auto_advertise": false,
                "server_auto_join": false,
                "client_auto_join": false,
            },
            "client": {
                "network_interface": "lo",
                // Whatever this machine has, there is room for the jobs.
                "cpu_total_compute": 100_000,
                "memory_total_mb": 100_000,
                // Clear of the ports that tests reserve.
                "min_dynamic_port": 30_000,
                "max_dynamic_port": 32_000,
                "options": {
                    "fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault",
                    "driver.allowlist": "raw_exec",
                },
            },
        });
        fs::write(folder.path().join("agent.json"), config.to_string()).unwrap();
        fs::write(folder.path().join("more.json"), more.to_string()).unwrap();
        let plugins = format!(
            "plugin \"raw_exec\" {{ config {{ enabled = true }} }}\n\
             plugin \"docker\" {{ config {{ endpoint = \"{nowhere}\" }} }}\n"
        );
        fs::write(folder.path().join("plugins.hcl"), plugins).unwrap();
        let mut agent = Command::new(tool("nomad"));
        agent.args([
            "agent",
            "-dev",
            "-config",
            "agent.json",
            "-config",
            "plugins.hcl",
            "-config",
            "more.json",
            "-data-dir",
        ]);
        agent.arg(folder.path().join("data")).current_dir(&folder);
        agent.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        // In development mode, SIGINT stops the tasks too.
        let mut agent = Process::spawn_stopped_by(Signal::INT, &mut agent);
        agent.wait_for("Nomad", |it| {
            it.stdout().contains("node registration complete").then_some(())
        });
        Self { _agent: agent, ports, folder }
    }

    fn url(&self) -> String {
        format!("http://{}", self.ports[0])
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(tool("nomad"));
        command.args(args).env_clear().env("NOMAD_ADDR", self.url()).current_dir(&self.folder);
        command
    }

    fn cli(&self, args: &[&str]) -> Output {
        self.command(args).finish()
    }

    fn launcher(&self, cluster: &Cluster, flags: &[&str]) -> Process {
        let mut command =
            cluster.wisk(&["launcher", "--manager", "nomad", "--nomad-url", &self.url()]);
        Process::spawn(command.args(flags).env_remove("NOMAD_TOKEN").env_remove("NOMAD_NAMESPACE"))
    }
}

fn kill_one_of_three(cluster: &Cluster) {
    let before = cluster.wait_for_workers(3);
    let killed_at = Instant::now();
    signal(before[0], Signal::KILL);
    wait_until("the worker's death", || !is_alive(before[0]));
    assert_eq!(cluster.wait_for_workers(3)[..2], before[1..]);
    println!("three serve again after {:?}", killed_at.elapsed());
}

#[test]
fn the_launcher_starts_replaces_and_drains_workers_on_nomad() {
    let cluster = Cluster::start();
    let nomad = Nomad::start();
    let worker_flags = ["--", "--slots", "1", "--data", cluster.data.to_str().unwrap()];
    let mut launcher = nomad.launcher(&cluster, &[&["--workers", "3"], &worker_flags[..]].concat());
    cluster.wait_for_workers(3);

    let id = cluster.client.submit("paced", &["60", "200"]);
    assert_eq!(cluster.client.result(id), [1830]);
    let workers_used = format!("select count(distinct worker) from wisk.tasks where job_id = {id}");
    assert_eq!(cluster.sql().value::<i64>(&workers_used), 3);

    Load::during(&cluster.client, &cluster.sql(), |load| {
        kill_one_of_three(&cluster);
        launcher.wait_for_log("Signal: 9");
        load.wait_for_progress();

        let pids = cluster.wait_for_workers(3);
        launcher.terminate().success();
        let mut successor = nomad.launcher(&cluster, &worker_flags);
        successor.wait_for_log("keeping 3 workers");
        cluster.wisk(&["scale", "1"]).finish().success();
        let last = cluster.wait_for_workers(1);
        assert!(pids.contains(&last[0]), "the new launcher replaced what it should have adopted");
        wait_until("two to end", || pids.iter().filter(|&&pid| is_alive(pid)).count() == 1);
    });
}

#[test]
fn a_launcher_with_other_worker_flags_replaces_the_workers_with_no_failed_job() {
    let cluster = Cluster::start();
    let nomad = Nomad::start();
    let data = cluster.data.to_str().unwrap();
    let launcher = |slots| nomad.launcher(&cluster, &["--", "--data", data, "--slots", slots]);
    let mut first = launcher("1");
    let old = cluster.wait_for_workers(2);
    Load::during(&cluster.client, &cluster.sql(), |_| {
        first.terminate().success();
        let _second = launcher("3");
        wait_until("the old workers to end", || !old.iter().any(|&pid| is_alive(pid)));
        cluster.wait_for_workers(2);
    });
    assert!(cluster.client.workers().iter().all(|worker| worker["slots"] == 3));
}

#[test]
fn the_output_of_a_worker_that_crashes_on_nomad_is_shown() {
    let cluster = Cluster::start();
    let nomad = Nomad::start();
    nomad
        .launcher(&cluster, &["--workers", "1", "--", "--data", "/no/such/folder"])
        .wait_for_log("/no/such/folder");
}

#[test]
fn the_shipped_job_runs_workers_and_prunes_them_and_no_launcher_overwrites_it() {
    let cluster = Cluster::start();
    let nomad = Nomad::start();
    let items = json!({ "WISK_DATABASE_URL": cluster.postgres.url(), "WISK_PROXY": cluster.haproxy.admin_url() });
    fs::write(nomad.folder.path().join("secrets.json"), json!({ "Items": items }).to_string())
        .unwrap();
    nomad.cli(&["var", "put", "nomad/jobs/wisk", "@secrets.json"]).success();
    let job = root().join("deploy/wisk.nomad.hcl");
    let data = format!("-var=data={}", cluster.data.display());
    let program = format!("-var=program={}", wisk_binary().display());
    nomad.cli(&["job", "run", "-detach", &data, &program, job.to_str().unwrap()]).success();

    kill_one_of_three(&cluster);
    assert_eq!(cluster.client.run("paced", &["3", "0"]), [6]);
    nomad.launcher(&cluster, &[]).wait_for_log("that no launcher made");
}

/// What docs/deploying.md says that the launcher's token needs.
const POLICY: &str = r#"namespace "default" {
  capabilities = ["submit-job", "read-job", "read-logs"]
  variables {
    path "nomad/jobs/wisk/*" { capabilities = ["read", "write"] }
  }
}"#;

#[test]
fn with_mutual_tls_and_acls_workers_get_settings_and_secrets_for_s3() {
    let (site, certificates) = (Site::on_s3(), Certificates::with_authorities());
    certificates.issue("server", "ca", "server.global.nomad");
    certificates.issue("client", "ca", "cli.global.nomad");
    let nomad = Nomad::start_with(&json!({
        "acl": { "enabled": true },
        "tls": {
            "http": true,
            "verify_https_client": true,
            "ca_file": certificates.path("ca.crt"),
            "cert_file": certificates.path("server.crt"),
            "key_file": certificates.path("server.key"),
        },
    }));
    let settings = [
        ("NOMAD_ADDR", nomad.url().replace("http", "https")),
        ("NOMAD_CACERT", certificates.path("ca.crt")),
        ("NOMAD_CLIENT_CERT", certificates.path("client.crt")),
        ("NOMAD_CLIENT_KEY", certificates.path("client.key")),
        ("NOMAD_TLS_SERVER_NAME", "server.global.nomad".to_owned()),
    ];
    let cli = |token: &str, args: &[&str]| {
        let output = nomad.command(args).envs(settings.clone()).env("NOMAD_TOKEN", token).finish();
        output.success().to_owned()
    };
    let root_token = cli("", &["acl", "bootstrap", "-t", "{{ .SecretID }}"]);
    fs::write(nomad.folder.path().join("policy.hcl"), POLICY).unwrap();
    cli(root_token.trim(), &["acl", "policy", "apply", "wisk", "policy.hcl"]);
    let create = ["acl", "token", "create", "-policy", "wisk", "-t", "{{ .SecretID }}"];
    let token = cli(root_token.trim(), &create);

    let launcher = |secret: &str| {
        let mut command = site.wisk(&["launcher", "--manager", "nomad", "--workers", "1"]);
        command.envs(settings.clone()).env("NOMAD_TOKEN", token.trim()).env("ODD", secret);
        command.args(["--worker-env", "AWS_ENDPOINT", "--worker-env", "AWS_REGION=us-east-1"]);
        command.args(["--worker-secret", "AWS_ACCESS_KEY_ID,AWS_SECRET_ACCESS_KEY,ODD"]);
        command.args(["--", "--data", "s3://bucket/data"]);
        command
    };
    for lacking in [&["NOMAD_CLIENT_CERT", "NOMAD_CLIENT_KEY"][..], &["NOMAD_TLS_SERVER_NAME"]] {
        let mut command = launcher("");
        lacking.iter().for_each(|name| _ = command.env_remove(name));
        let mut refused = Process::spawn(&mut command);
        refused.wait_for_log("cannot reach Nomad");
        refused.terminate().success();
    }

    let mut replaced = None;
    for secret in ["it's \"odd\" \\ # {{ . }} ${NOMAD_JOB_NAME} <é>\nline two", "changed"] {
        let mut launcher = Process::spawn(&mut launcher(secret));
        wait_until("the old worker to end", || !replaced.is_some_and(is_alive));
        let pid = site.cluster.wait_for_workers(1)[0];
        assert_eq!(variable_of(pid, "ODD").unwrap(), secret);
        site.cluster.client.run("files", &["save", "out", "append", "a", "1", ""]);
        launcher.terminate().success();
        replaced = Some(pid);
    }
    assert_eq!(site.stored_names("out").len(), 3);
    let job = cli(token.trim(), &["job", "inspect", "wisk"]);
    assert!(job.contains("us-east-1"), "{job}");
    assert!(!job.contains(S3_SECRET) && !job.contains(&site.cluster.postgres.url()), "{job}");
}
