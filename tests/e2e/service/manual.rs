//! Runs the snippets of the operators' pages, from the pages' own text.

use std::fs;
use std::process::Command;

use super::*;
use crate::launcher::sweeper;

const PAGES: &str = "airflow deploying gcs-and-azure guarantees http-api limits memory monitoring \
    operating resuming retention schedules secrets security sql tenants tls yarn";

fn page(name: &str) -> String {
    fs::read_to_string(root().join(format!("docs/{name}.md"))).unwrap()
}

fn blocks(page: &str, languages: &[&str]) -> Vec<String> {
    let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    let chosen = blocks.filter(|(language, _)| languages.contains(language));
    chosen.map(|(_, text)| text.trim().to_owned()).collect()
}

/// All of a page's shell and SQL blocks, so that a new one cannot go unnoticed.
#[track_caller]
fn snippets<const COUNT: usize>(name: &str) -> [String; COUNT] {
    blocks(&page(name), &["sh", "sql"]).try_into().expect("the page has other snippets")
}

/// What a page has between backticks, outside its blocks.
fn inline_code(page: &str) -> Vec<&str> {
    page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2)).collect()
}

/// Bash in the data root, with `wisk` on its path and the cluster's settings in its environment.
fn shell(cluster: &Cluster, script: &str) -> Command {
    let mut shell = Command::new("bash");
    for (name, value) in cluster.wisk(&[]).get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    let folder = wisk_binary().parent().unwrap().display().to_string();
    shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    shell.env("URL", &cluster.client.url).env("no_proxy", "*").env("HOME", &cluster.data);
    shell.args(["-ec", script]).current_dir(&cluster.data);
    shell
}

/// The same for a script that ends by starting a server, which then takes the shell's place.
fn server(cluster: &Cluster, script: &str) -> Command {
    shell(cluster, &format!("wisk() {{ exec wisk \"$@\"; }}\n{script}"))
}

#[track_caller]
fn run(cluster: &Cluster, script: &str) -> String {
    shell(cluster, script).finish().success().to_owned()
}

/// Gives the rows as psql prints them, with `|` between columns.
#[track_caller]
fn psql(cluster: &Cluster, statements: &str) -> String {
    let script = r#"wisk psql -- --no-psqlrc -qAt -v ON_ERROR_STOP=1 <<< "$STATEMENTS""#;
    shell(cluster, script).env("STATEMENTS", statements).finish().success().to_owned()
}

/// The last of the JSON values that some commands printed.
fn last_json(output: &str) -> Value {
    serde_json::Deserializer::from_str(output).into_iter().last().unwrap().expect(output)
}

/// Makes a plugin or a test guest the file `NAME.wasm` and the uploaded module NAME.
fn provide(cluster: &Cluster, guest: &str, name: &str) {
    fs::copy(module(guest), cluster.data.join(format!("{name}.wasm"))).unwrap();
    run(cluster, &format!("wisk modules put {name}.wasm --name {name}"));
}

fn write_book(cluster: &Cluster) -> [Value; 2] {
    fs::write(cluster.data.join("book.txt"), "to be to").unwrap();
    [json!(["to", 2]), json!(["be", 1])]
}

#[test]
fn http_api_submits_in_both_forms_and_retries() {
    let [with_module, with_json, retry] = snippets("http-api");
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let counts = write_book(&cluster);
    fs::copy(module("wordcount"), cluster.data.join("wordcount.wasm")).unwrap();

    let output = run(&cluster, &with_module.replace("http://127.0.0.1:8080", &cluster.client.url));
    assert!(output.ends_with("[\"to\",2]\n[\"be\",1]\n"), "{output}");

    let job = last_json(&run(&cluster, &with_json));
    assert_eq!([&job["state"], &job["name"]], ["succeeded", "wordcount"]);
    assert_eq!(job["labels"], json!({"team": "search"}));

    let job = last_json(&run(&cluster, &retry));
    assert_eq!([&job["retry_of"], &job["memory_mb"]], [1, 2048]);
    assert_eq!(cluster.client.result(job["id"].as_i64().unwrap()), counts);
    let example: Value = serde_json::from_str(&blocks(&page("http-api"), &["json"])[0]).unwrap();
    for field in example.as_object().unwrap().keys() {
        assert!(job.get(field).is_some(), "a job has no `{field}`");
    }
}

#[test]
fn sql_submits_cancels_and_answers_the_everyday_questions() {
    let [in_transaction, with_inputs, cancel] = snippets("sql");
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let counts = write_book(&cluster);
    provide(&cluster, "wordcount", "wordcount");
    provide(&cluster, "hello", "report");
    cluster.sql().execute("create table reports (day date)");

    assert_eq!(psql(&cluster, &in_transaction), "1\n");
    assert_eq!(cluster.client.result(1), counts);
    assert_eq!(cluster.client.job(1)["name"], "daily");

    assert_eq!(psql(&cluster, &with_inputs), "2\n");
    let job = cluster.client.wait_for_state(2, "succeeded");
    assert_eq!(job["env"], json!({"REGION": "eu"}));
    assert_eq!(job["files"], json!({"rates.csv": 8}));

    cluster.client.submit_json(&json!({"module": "report", "start_at": "2999-01-01T00:00:00Z"}));
    assert_eq!(psql(&cluster, &cancel.replace('7', "3")), "cancelled\n");

    let page = page("sql");
    let code = inline_code(&page);
    let queries = code.iter().filter(|it| it.starts_with("table ") || it.starts_with("select "));
    let answers: String = queries.map(|query| psql(&cluster, &query.replace('7', "1"))).collect();
    for expected in ["\nto|2\nbe|1\n", "\ndefault|0|0|3|", "|succeeded|"] {
        assert!(answers.contains(expected), "{answers}");
    }
    let names = "select 'wisk.' || relname from pg_class where relnamespace = 'wisk'::regnamespace
        union select 'wisk.' || proname from pg_proc where pronamespace = 'wisk'::regnamespace";
    let names = psql(&cluster, names);
    for name in code.iter().filter(|it| it.starts_with("wisk.")) {
        assert!(names.lines().any(|it| it == *name), "the schema has no {name}");
    }
}

#[test]
fn schedules_backfill_march_from_the_command_line_http_and_sql() {
    let [put, backfill, over_http, in_sql, start_at] = snippets("schedules");
    let cluster = Cluster::start();
    // The jobs need only be submitted.
    let _worker = cluster.worker(&["--drivers", "0"]);
    provide(&cluster, "hello", "totals");
    provide(&cluster, "hello", "report");
    let sql = cluster.sql();
    let assert_march_and_clear = |first_argument: &str| {
        // Tonight's tick may come during the test.
        let march = "wisk.jobs where schedule = 'totals' and scheduled_for < '2026-04-01Z'";
        wait_until("a job for each night", || count(&sql, march) == 31);
        assert_eq!(
            sql.value::<String>(&format!("select min(args[1]) from {march}")),
            first_argument
        );
        sql.execute("select wisk.delete_schedule('totals'); delete from wisk.jobs");
    };

    let listed = run(&cluster, &put);
    assert!(listed.contains("30 2 * * *") && listed.contains("Europe/Berlin"), "{listed}");
    run(&cluster, &backfill);
    assert_march_and_clear("sales/day=2026-02-28");
    run(&cluster, &over_http);
    assert_march_and_clear("2026-02-28");
    psql(&cluster, &in_sql);
    assert_march_and_clear("2026-02-28");

    let id = shell(&cluster, &start_at).env("TZ", "UTC").finish().success().trim().parse().unwrap();
    assert_eq!(cluster.client.job(id)["start_at"], "2026-03-01T02:30:00Z");

    let page = page("schedules");
    let rows = page.lines().filter(|line| line.starts_with("| `{{")).map(inline_code);
    let (placeholders, values): (Vec<_>, Vec<_>) = rows.map(|row| (row[0], row[1])).unzip();
    let job = json!({"module": "totals", "args": placeholders});
    let schedule = json!({"cron": "30 2 * * *", "time_zone": "Europe/Berlin", "job": job});
    cluster.client.put("/v1/schedules/dates", schedule.to_string());
    run(&cluster, "wisk schedules backfill dates --from 2026-03-01 --to 2026-03-01");
    let arguments =
        "select args from wisk.jobs where schedule = 'dates' order by scheduled_for limit 1";
    assert_eq!(sql.value::<Vec<String>>(arguments), values);
}

#[test]
fn secrets_reach_a_job_on_a_cluster_and_in_wisk_run() {
    let [store_and_submit, in_sql, without_cluster, make_key] = snippets("secrets");
    let cluster = Cluster::start();
    let _worker = cluster.worker_from(&mut server(&cluster, &format!("{make_key}\nwisk worker")));
    provide(&cluster, "inputs", "report");
    fs::write(cluster.data.join("api-key.txt"), "open sesame\n").unwrap();
    // With the argument `show`, this guest gives what `main` sees and what its tasks see.
    let shown = |value: &str| {
        let inputs = json!([[["API_KEY", value]], []]);
        json!([inputs, [inputs]])
    };

    let output = run(&cluster, &store_and_submit.replace(" report ", " report -- show "));
    assert_eq!(last_json(&output), shown("open sesame"));
    assert_eq!(psql(&cluster, &in_sql.replace("'report'", "'report', '{show}'")), "2\n");
    assert_eq!(cluster.client.result(2), [shown("open sesame")]);
    assert_eq!(last_json(&run(&cluster, &format!("{without_cluster} -- show"))), shown("test"));
}

#[test]
fn tenants_get_a_token_and_rotate_it() {
    let [create, rotate] = snippets("tenants");
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let identity = |token: &str| cluster.client.with_token(token.trim()).get("/v1/identity");

    let output = run(&cluster, &format!("{create}\necho \"$WISK_TOKEN\""));
    let old = output.lines().last().unwrap();
    assert_eq!(identity(old).expect(200).json()["tenant"], "acme");
    assert_eq!(count(&cluster.sql(), "wisk.tenants where name = 'acme' and max_running = 10"), 1);

    let new = run(&cluster, &rotate);
    assert_eq!([identity(old).status, identity(&new).status], [401, 200]);
}

#[test]
fn retention_saves_one_set_of_periods_and_applies_another_once() {
    let [collect] = snippets("retention");
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    let [old, recent] = [(); 2].map(|()| cluster.client.submit("hello", &[]));
    for id in [old, recent] {
        cluster.client.wait(id);
    }
    let age =
        format!("update wisk.jobs set finished_at = now() - '2 days'::interval where id = {old}");
    cluster.sql().execute(&age);

    run(&cluster, &collect);
    assert_eq!(psql(&cluster, "select id from wisk.jobs"), format!("{recent}\n"));
    assert_eq!(psql(&cluster, "select keep_jobs, keep_logs from wisk.settings"), "|90 days\n");
}

#[test]
fn airflow_finds_the_uploaded_module_by_its_name() {
    let [_needs_airflow, upload] = snippets("airflow");
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    fs::copy(module("hello"), cluster.data.join("totals.wasm")).unwrap();

    run(&cluster, &upload);
    cluster.client.post("/batches", &json!({"file": "totals", "args": ["2026-03-01"]})).expect(201);
    cluster.client.wait_for_state(1, "succeeded");
    assert_eq!(cluster.client.logs(1), "hello 2026-03-01\n");
}

fn start_up(cluster: &Cluster, script: &str) -> Up {
    Up::from_command(server(cluster, script).env("WISK_UP_PORT", "0"), &cluster.state)
}

#[test]
fn operating_starts_and_scales_wisk_up() {
    let [up, query_and_scale, _] = snippets("operating");
    let cluster = Cluster::start();
    fs::create_dir(cluster.data.join("data")).unwrap();
    let up = start_up(&cluster, &up);
    assert_eq!(up.client.workers().len(), 4);
    up.client.run("hello", &[]);

    // So they find the database through the state folder.
    let output = shell(&cluster, &query_and_scale).env_remove("WISK_DATABASE_URL").finish();
    assert!(output.success().contains("1 | succeeded"), "{output:?}");
    let sql = up.sql();
    wait_until("two workers to leave", || count(&sql, "wisk.workers") == 2);
}

#[test]
fn operating_starts_a_launcher() {
    let [_, _, launcher] = snippets("operating");
    let cluster = Cluster::start();
    let counts = write_book(&cluster);
    let launcher = launcher
        .replace("postgres://wisk:PASSWORD@db/wisk", &cluster.postgres.url())
        .replace("unix:///var/lib/haproxy/admin.sock", &cluster.haproxy.admin_url())
        .replace("/srv/data", cluster.data.to_str().unwrap());
    let _sweeper = sweeper(&cluster);
    let _launcher = Process::spawn(&mut server(&cluster, &launcher));
    cluster.wait_for_workers(4);
    assert_eq!(cluster.client.run("wordcount", &["book.txt"]), counts);
}

#[test]
fn limits_are_set_by_variable() {
    let [_, by_variable] = snippets("limits");
    let cluster = Cluster::start();
    let _worker = cluster.worker_from(&mut server(&cluster, &by_variable));
    let job = json!({"module": cluster.client.upload("hello"), "memory_mb": 513});
    let message = refusal(cluster.client.post("/v1/jobs", &job), 422, "above_ceiling");
    assert!(message.contains("at most 512"), "{message}");
}

/// Reaching either of these limits would take too long.
#[test]
fn limits_given_to_wisk_up_are_passed_to_its_workers() {
    let [by_flag, _] = snippets("limits");
    let cluster = Cluster::start();
    let up = start_up(&cluster, &by_flag);
    let flags = fs::read_to_string(format!("/proc/{}/cmdline", up.client.workers()[0]["pid"]));
    let limits = "--limit=result_rows=5000000\0--limit=default_timeout_secs=3600";
    assert!(flags.unwrap().contains(limits));
}

#[test]
fn deploying_and_memory_start_workers_with_their_settings() {
    let ([_needs_nomad, under_systemd], [sized]) = (snippets("deploying"), snippets("memory"));
    let cluster = Cluster::start();
    let _sized = cluster.worker_from(&mut server(&cluster, &sized));
    assert_eq!(psql(&cluster, "select total_memory_mb from wisk.workers"), "6144\n");

    let [public, internal] = [(); 2].map(|()| Port::reserve());
    let under_systemd = under_systemd
        .replace("10.0.0.5:8000", &public.to_string())
        .replace("10.0.0.5:8001", &internal.to_string())
        .replace("/srv/data", cluster.data.to_str().unwrap());
    let worker = cluster.worker_from(&mut server(&cluster, &under_systemd));
    assert_eq!(worker.address, public.to_string());
}

#[test]
fn tls_with_a_self_signed_certificate_serves_a_job() {
    let [make_certificate, worker] = snippets("tls");
    let mut cluster = Cluster::start();
    run(&cluster, &make_certificate);
    let ca = cluster.data.join("worker.crt");
    let with_ca = |text: &str| text.replace("/etc/haproxy/wisk-ca.pem", ca.to_str().unwrap());
    let config = fs::read_to_string(cluster.haproxy.config()).unwrap();
    let default_server = with_ca(&blocks(&page("tls"), &[""])[0]);
    fs::write(cluster.haproxy.config(), format!("{config}    {default_server}\n")).unwrap();
    cluster.haproxy.restart();

    let worker = with_ca(&worker).replace("tcp://edge:9999", &cluster.haproxy.admin_url());
    let mut worker = Process::spawn(&mut server(&cluster, &worker));
    assert!(worker.wait_until_ready().starts_with("https://"));
    cluster.wait_for_workers(1);
    let counts = write_book(&cluster);
    assert_eq!(cluster.client.run("wordcount", &["book.txt"]), counts);
}

#[test]
fn every_metric_and_route_on_the_pages_exists() {
    let cluster = Cluster::start();
    let _worker = cluster.worker(&[]);
    write_book(&cluster);
    cluster.client.run("wordcount", &["book.txt"]);
    for name in inline_code(&page("monitoring")).into_iter().filter(|it| it.starts_with("wisk_")) {
        let line = format!("\n{}", name.trim_end_matches("{outcome}"));
        wait_until(name, || cluster.client.get("/metrics").text().contains(&line));
    }

    let specification = cluster.client.get("/openapi.json").json();
    let pages: String = PAGES.split(' ').map(page).collect();
    for (method, path) in inline_code(&pages).into_iter().filter_map(|it| it.split_once(' ')) {
        if ["GET", "POST", "PUT", "DELETE"].contains(&method) {
            let route = &specification["paths"][path.replace("NAME", "{name}")];
            assert!(route[method.to_lowercase()].is_object(), "there is no {method} {path}");
        }
    }
}

/// This is all that is checked of the commands that need YARN, Nomad or a cloud.
#[test]
fn every_flag_on_the_pages_exists() {
    let help = |command: &[&str]| wisk(command).arg("--help").finish().success().to_owned();
    let assert_listed = |words: &[&str], help: &str| {
        for flag in words.iter().filter(|word| word.starts_with("--")) {
            let mut listed = help.split([' ', '\n', ',', ']']);
            assert!(listed.any(|it| it == *flag), "no {flag}, as in `{}`", words.join(" "));
        }
    };
    let commands = ["worker", "launcher", "up", "gc", "submit", "tenant set", "tenant revoke"];
    let commands = commands.into_iter().chain(["schedules put", "schedules backfill"]);
    let any_help: String = commands.map(|it| help(&it.split(' ').collect::<Vec<_>>())).collect();

    let groups = ["tenant", "schedules", "secrets", "modules"];
    let pages: String = PAGES.split(' ').map(page).collect();
    let scripts = blocks(&pages, &["sh"]).join("\n").replace("\\\n", "");
    for line in scripts.lines().chain(inline_code(&pages)) {
        let words: Vec<_> = line.split_whitespace().take_while(|word| *word != "#").collect();
        let mut parts = words.split(|word| *word == "--");
        match parts.next().unwrap() {
            ["wisk", "launcher", flags @ ..] => {
                assert_listed(flags, &help(&["launcher"]));
                assert_listed(parts.next().unwrap_or_default(), &help(&["worker"]));
            }
            ["wisk", group, action, flags @ ..] if groups.contains(group) && *action != "…" => {
                assert_listed(flags, &help(&[group, action]));
            }
            ["wisk", command, flags @ ..] => assert_listed(flags, &help(&[command])),
            flags @ [first, ..] if first.starts_with("--") => assert_listed(flags, &any_help),
            _ => {}
        }
    }
}
