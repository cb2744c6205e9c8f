//! Three workers in network namespaces, one of which is cut off in the middle of a shuffle.
//!
//! A fourth namespace joins them, so the machine's own network is not touched.

use std::process::Command;
use std::time::Instant;

use wisk_tests::*;

const DATABASE: &str = "10.77.0.9:5432";

/// Removed when dropped.
struct Namespace(String);

impl Namespace {
    fn new() -> Self {
        let name = format!("wisk-chaos-{:08x}", rand::random::<u32>());
        let made = Command::new(tool("ip")).args(["netns", "add", &name]).finish();
        assert_eq!(made.code, Some(0), "network namespaces need root: {}", made.stderr);
        let namespace = Self(name);
        namespace.ip("link set lo up");
        namespace
    }

    fn ip(&self, words: &str) {
        Command::new(tool("ip")).args(["-n", &self.0]).args(words.split(' ')).finish().success();
    }

    fn wrap(&self, inner: &Command) -> Command {
        let mut command = Command::new(tool("ip"));
        command.args(["netns", "exec", &self.0]).arg(inner.get_program()).args(inner.get_args());
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        Command::new(tool("ip")).args(["netns", "delete", &self.0]).finish();
    }
}

/// Worker N is 10.77.0.N, on the hub's port `portN`.
struct Network {
    hub: Namespace,
    spokes: [Namespace; 3],
}

fn network() -> Network {
    let hub = Namespace::new();
    hub.ip("link add name switch type bridge");
    hub.ip("address add 10.77.0.9/24 dev switch");
    hub.ip("link set dev switch up");
    let spokes = [1, 2, 3].map(|n| {
        let spoke = Namespace::new();
        hub.ip(&format!("link add name port{n} type veth peer name wire netns {}", spoke.0));
        hub.ip(&format!("link set dev port{n} master switch up"));
        spoke.ip(&format!("address add 10.77.0.{n}/24 dev wire"));
        spoke.ip("link set dev wire up");
        spoke
    });
    Network { hub, spokes }
}

/// Makes the Postgres on loopback reachable in the hub.
fn relay(hub: &Namespace, postgres: &Postgres) -> Process {
    let config = postgres.data_dir().with_file_name("relay.cfg");
    let timeouts = "timeout connect 5s\ntimeout client 1h\ntimeout server 1h";
    let ends = format!("bind {DATABASE} namespace {}\nserver postgres {}", hub.0, postgres.port);
    std::fs::write(&config, format!("listen relay\n{timeouts}\n{ends}\n")).unwrap();
    let mut relay = Process::spawn(Command::new(tool("haproxy")).args(["-db", "-f"]).arg(config));
    relay.wait_for("the relay to listen", |_| {
        let listening = hub.wrap(Command::new("ss").arg("-ltn")).finish();
        listening.success().contains(DATABASE).then_some(())
    });
    relay
}

/// Cuts the third worker off once it has map output that reducers have yet to fetch. Packets
/// vanish, with no error. Returns whether the worker kept its lease.
fn survive(what: &str, cut: impl Fn(&Network), mend: impl Fn(&Network)) -> bool {
    let network = network();
    let fleet = Fleet::start();
    fleet.driver(&[], &[]).process.terminate();
    let _relay = relay(&network.hub, &fleet.cluster.postgres);
    let nodes = [1, 2, 3].map(|n| {
        let mut worker = fleet.command();
        worker.args(["--lease-secs", "5", "--drivers", if n == 1 { "1" } else { "0" }]);
        worker.args(["--internal-listen", &format!("10.77.0.{n}:7000")]);
        worker.env("WISK_DATABASE_URL", format!("postgres://wisk@{DATABASE}/postgres"));
        fleet.node_from(&mut network.spokes[n - 1].wrap(&worker), &["map", "middle", "reduce"])
    });

    let job = fleet.submit("ids", 1);
    job.spread(&nodes, 0, "map");
    job.spread(&nodes, 1, "middle");
    job.step(&nodes, 2, "reduce");
    cut(&network);
    let since = Instant::now();
    // The driver's worker is held back, or it might run all the reducers that are left.
    nodes[1..].iter().for_each(|node| node.open("reduce"));
    let has_failed_to_fetch = |node: &Node| node.process.stderr().contains("cannot fetch a block");
    job.wait_for("a fetch to fail", || nodes.iter().find(|node| has_failed_to_fetch(node)));
    nodes[0].open("reduce");
    job.assert_ends("succeeded");
    println!("{what}: the job ended {:.1?} after the cut", since.elapsed());
    job.assert_right();
    assert!(!job.runs("stage_id = 0 and attempt > 1 and not speculative").is_empty());
    let third = format!("from wisk.workers where id = '{}'", nodes[2].id);
    let kept_lease = fleet.sql.value(&format!("select exists (select {third})"));

    mend(&network);
    wait_until("the worker to return, empty", || {
        fleet.sql.value(&format!("select exists (select {third} and block_memory_bytes = 0)"))
    });
    nodes.iter().for_each(|node| node.close("map"));
    let next = fleet.submit("ids", 1);
    next.spread(&nodes, 0, "map");
    next.assert_right();
    kept_lease
}

#[test]
fn a_worker_is_cut_off_from_everything() {
    let cut = |network: &Network| network.hub.ip("link set dev port3 nomaster");
    let mend = |network: &Network| network.hub.ip("link set dev port3 master switch");
    assert!(!survive("cut off from everything", cut, mend));
}

/// What it sends to them goes to a hardware address that nobody has.
fn keeps_its_lease_without(what: &str, peers: &[usize]) {
    let each = |network: &Network, verb: &str, rest: &str| {
        for n in peers {
            network.spokes[2].ip(&format!("neighbour {verb} 10.77.0.{n} dev wire{rest}"));
        }
    };
    let cut = |network: &Network| each(network, "replace", " lladdr 02:00:00:00:00:01");
    assert!(survive(what, cut, |network| each(network, "delete", "")));
}

#[test]
fn a_worker_is_cut_off_from_the_other_workers() {
    keeps_its_lease_without("cut off from the other workers", &[1, 2]);
}

#[test]
fn a_worker_is_cut_off_from_the_other_executor() {
    keeps_its_lease_without("cut off from the other executor", &[2]);
}
