//! The Compose file is only parsed: running it would need a Docker engine.

use std::process::Command;

use wisk_tests::*;

#[test]
fn compose_accepts_the_file_and_insists_on_a_password() {
    let config = |password| {
        Command::new(tool("docker-compose"))
            .args(["--file", "deploy/compose.yaml", "config", "--format", "json"])
            .env("POSTGRES_PASSWORD", password)
            .current_dir(root())
            .finish()
    };
    config("").failure(1, &["set it in .env"]);
    let config: Value = serde_json::from_str(config("secret").success()).unwrap();
    let environment = &config["services"]["worker"]["environment"];
    assert_eq!(environment["WISK_DATABASE_URL"], "postgres://wisk:secret@postgres/wisk");
}
