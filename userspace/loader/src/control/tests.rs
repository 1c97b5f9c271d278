use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use scx_classics_host::server::{MAX_CLIENTS, SocketFile};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::service;
use crate::housekeeper::Housekeeper;
use crate::orders::Messenger;
use crate::settings::Layers;
use crate::settings::testing::{eventually, tuner};

struct Server(TempDir, #[expect(dead_code)] SocketFile);

impl Server {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("control");
        std::fs::write(&path, "stale").unwrap();
        let tuner = Arc::new(Mutex::new(tuner(Layers::default(), None).0));
        let housekeeper = Housekeeper::start(tuner.clone(), None).unwrap();
        let socket =
            service::start(&path, tuner, housekeeper, Messenger::new().unwrap().0).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        Self(directory, socket)
    }

    fn connect(&self) -> UnixStream {
        UnixStream::connect(self.0.path().join("control")).unwrap()
    }

    fn bias(&self) -> Value {
        let answer = ask(&self.connect(), json!({"request": "get"}));
        answer["result"]["settings"]["bias"]["value"].clone()
    }
}

fn send(mut stream: &UnixStream, text: &str) -> Value {
    let _ = stream.write_all(text.as_bytes());
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    serde_json::from_str(&line).unwrap()
}

fn ask(stream: &UnixStream, mut request: Value) -> Value {
    request["version"] = 1.into();
    send(stream, &format!("{request}\n"))
}

#[test]
fn a_lease_is_replaced_in_one_step_and_ends_with_its_connection() {
    let server = Server::start();
    let client = server.connect();
    ask(
        &client,
        json!({"request": "set", "lease": true, "settings": {"bias": 1, "histograms": "on"}}),
    );
    let answer = ask(
        &client,
        json!({"request": "set", "lease": true, "settings": {"bias": "2"}}),
    );
    let changes = json!([{"name": "bias", "old": 1, "new": 2}, {"name": "histograms", "old": "on", "new": "off"}]);
    let result = json!({"changes": changes, "warnings": []});
    assert_eq!(
        answer,
        json!({"version": 1, "scheduler": "scx_test", "ok": true, "result": result})
    );
    drop(client);
    eventually(|| server.bias() == 0);
}

#[test]
fn a_timed_change_reverts_without_its_client() {
    let server = Server::start();
    let answer = ask(
        &server.connect(),
        json!({"request": "set", "for_ms": 50, "settings": {"bias": 3}}),
    );
    assert_eq!(answer["result"]["changes"][0]["new"], 3);
    eventually(|| server.bias() == 0);
}

#[test]
fn bad_requests_get_errors_and_change_nothing() {
    let server = Server::start();
    let client = server.connect();
    for (text, code) in [
        ("{\n", "malformed"),
        ("[]\n", "malformed"),
        ("{\"version\":2}\n", "version"),
    ] {
        assert_eq!(send(&client, text)["error"]["code"], code, "{text}");
    }
    for (field, value, code) in [
        ("leese", json!(true), "malformed"),
        ("request", json!("put"), "malformed"),
        ("scheduler", json!("scx_ule"), "wrong_scheduler"),
        ("for_ms", json!(u64::MAX), "invalid"),
        ("rules", json!(["uid=1"]), "invalid"),
        ("settings", json!({"bias": 1, "slice-us": [1]}), "invalid"),
    ] {
        let mut request = json!({"request": "set", "settings": {"bias": 1}});
        request[field] = value;
        assert_eq!(ask(&client, request)["error"]["code"], code, "{field}");
    }
    assert_eq!(
        send(&client, &"x".repeat(2 << 20))["error"]["code"],
        "too_long"
    );
    assert_eq!(server.bias(), 0);
}

#[test]
fn slow_clients_time_out_and_too_many_are_turned_away() {
    let server = Server::start();
    let held = Vec::from_iter((0..MAX_CLIENTS).map(|_| server.connect()));
    assert_eq!(send(&server.connect(), "")["error"]["code"], "busy");
    assert_eq!(send(&held[0], "{\"half\":")["error"]["code"], "timeout");
    eventually(|| server.bias() == 0);
}
