//! A blocking client of the HTTP API.

use std::process::Command;

use reqwest::Method;
use reqwest::blocking::{Body, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use crate::command::json_lines;
use crate::{PATIENCE, module, wait_for, wisk};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    token: Option<String>,
    http: reqwest::blocking::Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Client {
    pub fn new(url: &str) -> Self {
        // reqwest needs a provider even for plain HTTP. This fails only if there is one already.
        #[allow(deprecated, reason = "the other provider, aws-lc, takes minutes to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = reqwest::blocking::Client::builder().no_proxy().timeout(PATIENCE);
        // With no certificates to load, a client costs next to nothing.
        Self { url: url.to_owned(), token: None, http: builder.tls_certs_only([]).build().unwrap() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self.clone() }
    }

    /// `wisk ARGS` as a client of the same address, with the same token.
    pub fn wisk(&self, args: &[&str]) -> Command {
        let mut command = wisk(args);
        command.env("WISK_URL", &self.url).envs(self.token.iter().map(|it| ("WISK_TOKEN", it)));
        command
    }

    /// For what the methods below cannot say. Send it with [`Reply::to`], or by itself to stream.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path))
    }

    pub fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(body))
    }

    pub fn put(&self, path: &str, body: impl Into<Body>) -> Reply {
        Reply::to(self.request(Method::PUT, path).body(body))
    }

    pub fn delete(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::DELETE, path))
    }

    pub fn upload_bytes(&self, wasm: impl Into<Body>) -> Reply {
        let request = self.request(Method::POST, "/v1/modules");
        Reply::to(request.header("content-type", "application/wasm").body(wasm))
    }

    /// Uploads a plugin or a test guest, and gives its digest.
    #[track_caller]
    pub fn upload(&self, name: &str) -> String {
        let reply = self.upload_bytes(std::fs::read(module(name)).unwrap());
        reply.expect(201).json()["digest"].as_str().unwrap().to_owned()
    }

    /// Uploads and submits, and gives the job's id.
    #[track_caller]
    pub fn submit(&self, name: &str, args: &[&str]) -> i64 {
        self.submit_json(&json!({ "module": self.upload(name), "args": args }))
    }

    #[track_caller]
    pub fn submit_json(&self, job: &Value) -> i64 {
        self.post("/v1/jobs", job).expect(201).json()["id"].as_i64().unwrap()
    }

    #[track_caller]
    pub fn job(&self, id: i64) -> Value {
        self.get(&format!("/v1/jobs/{id}")).expect(200).json()
    }

    /// Waits for the job to end, in whatever state.
    #[track_caller]
    pub fn wait(&self, id: i64) -> Value {
        wait_for(&format!("the end of job {id}"), || {
            Some(self.get(&format!("/v1/jobs/{id}?wait=10")).expect(200).json()).filter(has_ended)
        })
    }

    /// Fails at once if the job ends in another state.
    #[track_caller]
    pub fn wait_for_state(&self, id: i64, state: &str) -> Value {
        wait_for(&format!("job {id} to be {state}"), || {
            let job = self.job(id);
            assert!(job["state"] == state || !has_ended(&job), "never {state}: {job:#}");
            (job["state"] == state).then_some(job)
        })
    }

    /// Waits for the job, asserts that it succeeded, and gives its rows.
    #[track_caller]
    pub fn result(&self, id: i64) -> Vec<Value> {
        let job = self.wait(id);
        assert_eq!(job["state"], "succeeded", "{job:#}");
        json_lines(&self.get(&format!("/v1/jobs/{id}/result")).expect(200).text())
    }

    /// [`Client::submit`], then [`Client::result`].
    #[track_caller]
    pub fn run(&self, name: &str, args: &[&str]) -> Vec<Value> {
        self.result(self.submit(name, args))
    }

    #[track_caller]
    pub fn logs(&self, id: i64) -> String {
        self.get(&format!("/v1/jobs/{id}/logs")).expect(200).text()
    }

    #[track_caller]
    pub fn cancel(&self, id: i64) -> Value {
        Reply::to(self.request(Method::POST, &format!("/v1/jobs/{id}/cancel"))).expect(200).json()
    }

    /// The live workers.
    #[track_caller]
    pub fn workers(&self) -> Vec<Value> {
        self.get("/v1/workers").expect(200).json()["workers"].as_array().unwrap().clone()
    }
}

fn has_ended(job: &Value) -> bool {
    job["state"] != "queued" && job["state"] != "running"
}

impl Reply {
    #[track_caller]
    pub fn to(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.bytes().unwrap().into() }
    }

    /// Asserts the status.
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{:.4000}", self.text());
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}
