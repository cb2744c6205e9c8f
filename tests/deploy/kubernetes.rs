//! A real API server, with no nodes: the manifests are admitted, and nothing runs.

use std::fs;
use std::process::Command;

use wisk_tests::*;

#[test]
fn an_api_server_accepts_the_manifests_under_the_restricted_pod_standard() {
    let folder = scratch();
    let command = |program: &str, args: &str| {
        let mut command = Command::new(tool(program));
        command
            .args(args.split_whitespace())
            .current_dir(&folder)
            .env_clear()
            .env("HOME", folder.path());
        command
    };
    let [client, peer, api] = [(); 3].map(|()| Port::reserve());
    command("openssl", "genrsa -out accounts.key 2048").finish().success();
    fs::write(folder.path().join("tokens.csv"), "test,admin,1,system:masters\n").unwrap();
    let _etcd = Process::spawn(&mut command(
        "etcd",
        &format!(
            "--data-dir etcd --listen-client-urls http://{client} --advertise-client-urls http://{client}
             --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer}
             --initial-cluster default=http://{peer}"
        ),
    ));
    let mut server = Process::spawn(&mut command(
        "kube-apiserver",
        &format!(
            "--etcd-servers=http://{client} --bind-address=127.0.0.1 --secure-port={}
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://{api}
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key",
            api.number
        ),
    ));
    let kubectl = |args: &str| {
        let access = "--token test --certificate-authority certs/apiserver.crt";
        command("kubectl", &format!("--server https://{api} {access} {args}")).finish()
    };
    server.wait_for("the API server", |_| {
        (kubectl("get namespace default").code == Some(0)).then_some(())
    });
    kubectl("label namespace default pod-security.kubernetes.io/warn=restricted").success();

    let manifests = fs::read_to_string(root().join("deploy/kubernetes.yaml")).unwrap();
    let apply = |manifests: &str| {
        fs::write(folder.path().join("wisk.yaml"), manifests).unwrap();
        kubectl("apply --server-side --validate=strict --warnings-as-errors --filename wisk.yaml")
    };
    assert_eq!(apply(&manifests).success().lines().count(), 4);
    // The server is really checking.
    apply(&manifests.replace("readinessProbe", "readynessProbe")).failure(1, &["readynessProbe"]);
    apply(&manifests.replace("runAsNonRoot: true", "runAsNonRoot: false"))
        .failure(1, &["restricted"]);

    let help = wisk(["worker", "--help"]).finish();
    let names = kubectl("get deployment wisk-worker --output jsonpath={..env[*].name}");
    assert!(names.success().contains("WISK_ADVERTISE_HOST"));
    for name in names.stdout.split(' ') {
        assert!(help.success().contains(name), "a worker does not read {name}");
    }
}
