//! The launcher on a real YARN and HDFS. HAProxy is real, and its Data Plane API is a stand-in.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use wisk_tests::*;

const SECRET: &str = "it's $(secret) ${HOME} {{PATH}} \"secret\"";
const RESIDENTS: i64 = 70_000;

struct Deployment {
    api: DataPlaneStandIn,
    cluster: Arc<Cluster>,
    yarn: Yarn,
}

impl Deployment {
    fn start(hadoop: Hadoop) -> Self {
        let (yarn, cluster) = (Yarn::start(hadoop), Arc::new(Cluster::start()));
        Self { api: DataPlaneStandIn::start(cluster.clone()), cluster, yarn }
    }

    /// With no worker flags yet.
    fn launcher_command(&self, url: &str, flags: &[&str]) -> Command {
        let mut command = self.cluster.wisk(&["launcher", "--manager", "yarn", "--yarn-url", url]);
        self.yarn.hdfs.hadoop.point_at(&mut command).env_remove("HADOOP_USER_NAME");
        command.env("WISK_PROXY", self.api.url()).env("WISK_INTERNAL_SECRET", SECRET);
        command.args(["--yarn-queue", "analytics", "--yarn-vcores", "2", "--yarn-memory", "4096"]);
        command.args(["--worker-secret", "WISK_INTERNAL_SECRET"]).args(flags);
        command
    }

    fn launcher(&self, url: &str, flags: &[&str]) -> Process {
        let mut command = self.launcher_command(url, flags);
        Process::spawn(command.args(["--yarn-user", HADOOP_USER, "--", "--data", "hdfs:///data"]))
    }

    /// The names of the live applications, which must all be the user's and in the queue.
    fn services(&self) -> Vec<String> {
        let apps = wait_for("YARN's list", || self.yarn.get("/ws/v1/cluster/apps"));
        let apps = apps["apps"]["app"].as_array().into_iter().flatten();
        let name = |app: &Value| {
            assert_eq!([&app["user"], &app["queue"]], [HADOOP_USER, "root.analytics"]);
            app["name"].as_str().unwrap().to_owned()
        };
        apps.filter(|app| app["finalStatus"] == "UNDEFINED").map(name).collect()
    }

    /// Three workers, on both NodeManagers, read Parquet from HDFS, shuffle it and save it there.
    fn check_a_job_on_three_workers(&self) {
        let (client, sql, hdfs) = (&self.cluster.client, self.cluster.sql(), &self.yarn.hdfs);
        let pids = self.cluster.wait_for_workers(3);
        assert_eq!(self.services(), ["wisk-1"]);
        let nodes: HashSet<_> = pids.iter().map(|&pid| variable_of(pid, "NM_PORT")).collect();
        assert_eq!(nodes.len(), 2);
        assert!(client.workers().iter().all(|worker| worker["slots"] == 2));
        assert_eq!(variable_of(pids[0], "WISK_TOTAL_MEMORY").unwrap(), "3072");
        let program = fs::read_link(format!("/proc/{}/exe", pids[0])).unwrap();
        assert!(program.starts_with(hdfs.hadoop.path("")), "YARN did not copy {program:?}");

        client.run("files", &["save-residents", "residents", &RESIDENTS.to_string()]);
        let args = ["sum-by-city", "residents", "sums"];
        let id = client.submit_json(
            &json!({ "module": client.upload("files"), "args": args, "memory_mb": 256 }),
        );
        wait_until("tasks on three workers", || {
            let busy = "select count(distinct worker) from wisk.tasks where job_id =";
            assert!(client.job(id)["error"].is_null(), "{}", client.job(id));
            sql.value::<i64>(&format!("{busy} {id}")) == 3
        });
        hdfs.write("/data/go", b"now");
        client.result(id);

        let copy = scratch();
        let names = hdfs.names("/data/sums");
        assert_eq!(names[0], "_SUCCESS");
        for name in &names[1..] {
            fs::write(copy.path().join(name), hdfs.read(&format!("/data/sums/{name}"))).unwrap();
        }
        let mut rows = Run::new("inspect").data(&copy).args(["parquet", "."]).finish().rows();
        rows.sort_by_key(|row| row["city"].to_string());
        let sum = |city| json!({ "id": (city..RESIDENTS).step_by(7).sum::<i64>(), "city": format!("city {city}") });
        assert_eq!(rows, (0..7).map(sum).collect::<Vec<_>>());
    }

    fn check_that_only_workers_have_the_secrets(&self) {
        let pid = self.cluster.wait_for_workers(3)[0];
        assert_eq!(variable_of(pid, "WISK_INTERNAL_SECRET").unwrap(), SECRET);
        let spec = self.yarn.get("/app/v1/services/wisk-1").unwrap().to_string();
        assert!(spec.contains("wisk.sh"));
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let command_lines =
            processes.filter_map(|it| fs::read_to_string(it.path().join("cmdline")).ok());
        // YARN shows this folder on the web, with a copy of the container's launch script.
        let logs = fs::read_dir(variable_of(pid, "LOG_DIRS").unwrap()).unwrap().flatten();
        let logs = logs.map(|log| fs::read_to_string(log.path()).unwrap());
        for text in command_lines.chain(logs).chain([spec]) {
            for secret in ["$(secret)", "p%40ss", &self.cluster.postgres.url()] {
                assert!(!text.contains(secret), "{secret} is in: {text}");
            }
        }
        let script = "/user/alice/.wisk/wisk/1/wisk.sh";
        assert!(String::from_utf8(self.yarn.hdfs.read(script)).unwrap().contains("$(secret)"));
        assert_eq!(self.yarn.hdfs.call("mallory", "GET", script, "OPEN").0, 403);
    }

    /// Starts jobs that take a while until several workers have a driver.
    fn start_slow_jobs(&self) -> Vec<i64> {
        let (client, mut jobs, mut drivers) = (&self.cluster.client, Vec::new(), HashSet::new());
        let job =
            json!({ "module": client.upload("paced"), "args": ["1", "15000"], "memory_mb": 64 });
        while drivers.len() < 2 {
            assert!(jobs.len() < 12, "one worker takes every job");
            jobs.push(client.submit_json(&job));
            let running = client.wait_for_state(jobs[jobs.len() - 1], "running");
            drivers.insert(running["worker"].to_string());
        }
        jobs
    }

    #[track_caller]
    fn assert_first_attempts_succeed(&self, jobs: &[i64]) {
        for &id in jobs {
            assert_eq!(self.cluster.client.result(id), [1]);
            assert_eq!(self.cluster.client.job(id)["attempt"], 1);
        }
    }

    /// Gives the pids of those that serve then.
    fn kill_one_of_three(&self, launcher: &mut Process) -> Vec<u32> {
        let before = self.cluster.wait_for_workers(3);
        let (container, killed_at) =
            (variable_of(before[0], "CONTAINER_ID").unwrap(), Instant::now());
        signal(before[0], Signal::KILL);
        wait_until("the worker's death", || !is_alive(before[0]));
        let after = self.cluster.wait_for_workers(3);
        println!("three serve again after {:?}", killed_at.elapsed());
        assert_eq!(after[..2], before[1..]);
        launcher.wait_for_log("removed a dead worker from HAProxy");
        launcher.wait_for_log(&format!("{container} on localhost ended"));
        after
    }

    fn wait_for_count(&self, count: usize) {
        wait_until("YARN to have the count", || {
            // While YARN rewrites the spec, it answers with an error.
            let service = self.yarn.get("/app/v1/services/wisk-1").unwrap_or_default();
            service["components"][0]["number_of_containers"] == count
        });
    }

    fn scale_down_to_one(&self, pids: &[u32]) {
        let logs: Vec<_> = pids.iter().map(|&pid| variable_of(pid, "LOG_DIRS").unwrap()).collect();
        let slow = self.start_slow_jobs();
        self.cluster.wisk(&["scale", "1"]).finish().success();
        wait_until("two to end", || pids.iter().filter(|&&pid| is_alive(pid)).count() == 1);
        self.assert_first_attempts_succeed(&slow);
        let has_drained = |folder: &&String| {
            let log = fs::read_to_string(Path::new(folder).join("stderr.txt")).unwrap();
            log.contains("the worker has stopped")
        };
        assert_eq!(logs.iter().filter(has_drained).count(), 2);
        self.wait_for_count(1);
        assert!(pids.contains(&self.cluster.wait_for_workers(1)[0]));
    }
}

#[test]
fn the_launcher_starts_replaces_adopts_and_drains_workers() {
    in_namespaces(|| {
        let deployment = Deployment::start(Hadoop::without_kerberos());
        let cluster = &deployment.cluster;
        let mut launcher = deployment.launcher(&Yarn::url(0), &["--workers", "3"]);
        deployment.check_a_job_on_three_workers();
        deployment.check_that_only_workers_have_the_secrets();

        Load::during(&cluster.client, &cluster.sql(), |load| {
            let pids = deployment.kill_one_of_three(&mut launcher);
            load.wait_for_progress();

            launcher.terminate().success();
            let mut successor = deployment.launcher(&Yarn::url(0), &[]);
            successor.wait_for_log("keeping 3 workers");
            deployment.scale_down_to_one(&pids);
            assert_eq!(deployment.services(), ["wisk-1"]);
            let log = successor.stderr();
            assert!(!log.contains("asked YARN") && !log.contains("ERROR"), "{log}");
        });
    });
}

#[test]
fn a_resource_manager_that_restarts_or_fails_over_loses_no_job() {
    in_namespaces(|| {
        let mut deployment = Deployment::start(Hadoop::without_kerberos());
        let cluster = deployment.cluster.clone();
        let mut launcher = deployment.launcher(&Yarn::url(0), &["--workers", "2"]);
        let first = cluster.wait_for_workers(2);
        Load::during(&cluster.client, &cluster.sql(), |load| {
            deployment.yarn.kill_resource_manager(0);
            launcher.wait_for_log("cannot reach an active ResourceManager");
            load.wait_for_progress();
            deployment.yarn.start_resource_manager(0);
            cluster.wisk(&["scale", "3"]).finish().success();
            let pids = cluster.wait_for_workers(3);
            assert_eq!(pids[..2], first);

            // This launcher is told only of the standby, and must end up with it.
            launcher.terminate().success();
            deployment.yarn.start_resource_manager(1);
            let mut successor = deployment.launcher(&Yarn::url(1), &[]);
            // One more than there is room for.
            cluster.wisk(&["scale", "5"]).finish().success();
            let four = cluster.wait_for_workers(4);
            assert_eq!(four[..3], pids);
            successor.wait_for_log("still waits for containers");

            deployment.yarn.kill_resource_manager(0);
            cluster.wisk(&["scale", "3"]).finish().success();
            deployment.wait_for_count(3);
            assert!(cluster.wait_for_workers(3).iter().all(|pid| four.contains(pid)));
        });
        assert_eq!(deployment.services(), ["wisk-1"]);
    });
}

#[test]
fn new_flags_replace_the_workers_unless_they_cannot_start() {
    in_namespaces(|| {
        let deployment = Deployment::start(Hadoop::without_kerberos());
        let (cluster, hdfs) = (&deployment.cluster, &deployment.yarn.hdfs);
        // Nothing listens at the first.
        let urls = format!("{},{}", Yarn::url(1), Yarn::url(0));
        let mut first = deployment.launcher(&urls, &["--workers", "2"]);
        let old = cluster.wait_for_workers(2);
        let file = hdfs.hadoop.path("notes.txt");
        fs::write(&file, "for workers").unwrap();
        let new_flags = ["--worker-env", "WISK_SLOTS=3", "--yarn-file", file.to_str().unwrap()];

        let mut last = None;
        Load::during(&cluster.client, &cluster.sql(), |_| {
            first.terminate().success();
            let mut broken =
                deployment.launcher(&urls, &["--worker-env", "WISK_MOUNT=a=hdfs:///lost"]);
            broken.wait_for_log("`hdfs:///lost` cannot be a data root");
            assert_eq!(cluster.wait_for_workers(2), old);
            broken.terminate().success();

            let launcher = last.insert(deployment.launcher(&urls, &new_flags));
            launcher.wait_for_log("removed the YARN service wisk-1");
            launcher.wait_for_log("removed the YARN service wisk-2");
        });
        let new = cluster.wait_for_workers(2);
        assert!(cluster.client.workers().iter().all(|worker| worker["slots"] == 3));
        let copy = fs::read_to_string(format!("/proc/{}/cwd/notes.txt", new[0]));
        assert_eq!(copy.unwrap(), "for workers");
        assert_eq!(deployment.services(), ["wisk-3"]);
        assert_eq!(hdfs.names("/user/alice/.wisk/wisk"), ["3"]);

        // A service that has ended is made anew.
        let service = deployment.yarn.get("/app/v1/services/wisk-3").unwrap();
        deployment.yarn.kill_application(service["id"].as_str().unwrap());
        last.as_mut().unwrap().wait_for_log("has ended, and is made anew");
        wait_until("the old workers to end", || !new.iter().any(|&pid| is_alive(pid)));
        cluster.wait_for_workers(2);
    });
}

#[test]
fn with_kerberos_a_job_runs_and_workers_are_replaced_and_drained() {
    in_namespaces(|| {
        let deployment = Deployment::start(Hadoop::with_kerberos());
        let (hadoop, url) = (&deployment.yarn.hdfs.hadoop, Yarn::url(0));
        let command = |flags: &[&str]| {
            let mut command = deployment.launcher_command(&url, flags);
            command.args(["--workers", "3", "--", "--data", "hdfs:///data"]);
            command
        };
        let with_keytab = |user| {
            let keytab = hadoop.keytab(user);
            let flags =
                ["--kerberos-principal", PRINCIPAL, "--kerberos-keytab", keytab.to_str().unwrap()];
            command(&flags)
        };
        command(&[]).finish().failure(1, &["this cluster has Kerberos"]);
        with_keytab("mallory").finish().failure(1, &["cannot log in as", PRINCIPAL]);
        let mut anonymous = Command::new(tool("curl"));
        anonymous.args(["--noproxy", "*", "--fail", &format!("{url}/app/v1/services/wisk-1")]);
        anonymous.finish().failure(22, &["401"]);

        let mut launcher = Process::spawn(&mut with_keytab(HADOOP_USER));
        deployment.check_a_job_on_three_workers();
        deployment.check_that_only_workers_have_the_secrets();
        let pids = deployment.kill_one_of_three(&mut launcher);
        assert_eq!(variable_of(pids[2], "HADOOP_TOKEN_FILE_LOCATION"), None);
        deployment.scale_down_to_one(&pids);

        // Outside YARN, the ticket from `kinit` will do.
        let cache = hadoop.path("tickets");
        let inspect = || {
            let mut command = wisk(["run", "--data", "hdfs:///data"]);
            command.arg(module("inspect")).args(["--", "parquet", "sums"]);
            hadoop.point_at(&mut command).env("KRB5CCNAME", &cache).finish()
        };
        inspect().failure(1, &["No Kerberos credentials"]);
        let mut kinit = Command::new(tool("kinit"));
        kinit.arg("-kt").arg(hadoop.keytab(HADOOP_USER)).arg(PRINCIPAL);
        hadoop.point_at(&mut kinit).env("KRB5CCNAME", &cache).finish().success();
        assert_eq!(inspect().rows().len(), 7);
    });
}
