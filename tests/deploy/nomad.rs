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

    fn cli(&self, args: &[&str]) -> Output {
        let mut command = Command::new(tool("nomad"));
        command
            .args(args)
            .env_clear()
            .env("NOMAD_ADDR", self.url())
            .current_dir(&self.folder)
            .finish()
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
