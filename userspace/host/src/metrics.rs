//! `--metrics-listen`: a page of metrics, and as much HTTP as a scraper needs. It takes one request
//! per connection, and only reads.

use std::fmt::Display;
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Instant;

use anyhow::Result;

use crate::server::{self, Connection, NoLine, PATIENCE};

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 128;

/// The two text formats differ in how a counter is announced, and in the last line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// For a client that asks for it.
    OpenMetrics,
    /// For any other.
    Prometheus,
}

/// The text of an answer, as it is written.
pub struct Page {
    format: Format,
    prefix: &'static str,
    /// The labels of every sample.
    common: Vec<String>,
    text: String,
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('\n', "\\n")
}

fn quote(text: &str) -> String {
    escape(text).replace('"', "\\\"")
}

fn label((name, text): &(&str, &str)) -> String {
    format!("{name}=\"{}\"", quote(text))
}

impl Page {
    /// Every name starts with `prefix`, and every sample has the `common` labels.
    pub fn new(format: Format, prefix: &'static str, common: &[(&str, &str)]) -> Self {
        Self {
            format,
            prefix,
            common: common.iter().map(label).collect(),
            text: String::new(),
        }
    }

    /// Announces a metric, whose samples must follow. A counter's `name` lacks the `_total` here.
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        let (suffix, help) = match self.format {
            Format::Prometheus if kind == "counter" => ("_total", escape(help)),
            Format::Prometheus => ("", escape(help)),
            Format::OpenMetrics => ("", quote(help)),
        };
        let name = format!("{}{name}{suffix}", self.prefix);
        self.text += &format!("# HELP {name} {help}.\n# TYPE {name} {kind}\n");
    }

    /// Adds one line.
    pub fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let labels = self.common.iter().cloned().chain(labels.iter().map(label));
        let labels = Vec::from_iter(labels).join(",");
        self.text += &format!("{}{name}{{{labels}}} {value}\n", self.prefix);
    }

    /// Adds a gauge that has one sample.
    pub fn gauge(&mut self, name: &str, help: &str, labels: &[(&str, &str)], value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, labels, value);
    }

    /// The whole text.
    pub fn finish(self) -> String {
        match self.format {
            Format::OpenMetrics => self.text + "# EOF\n",
            Format::Prometheus => self.text,
        }
    }
}

/// Reads the value of `--metrics-listen`.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let first = text.to_socket_addrs().ok().and_then(|mut all| all.next());
    first.ok_or("give an address and a port, such as 127.0.0.1:9815 or [::]:9815")
}

/// Starts answering on `listener` with what `page` renders, on a thread for each client.
pub fn serve(
    listener: TcpListener,
    page: impl Fn(Format) -> Result<String> + Send + Sync + 'static,
) -> Result<()> {
    server::serve(
        "metrics",
        move || Ok(listener.accept()?.0),
        failure("503 Service Unavailable"),
        move |mut connection| {
            let response = match read_head(&mut connection) {
                Ok(head) => respond(&head, &page),
                Err(NoLine::Closed) => return,
                Err(NoLine::TooLong) => failure("431 Request Header Fields Too Large"),
                Err(NoLine::TooSlow) => failure("408 Request Timeout"),
            };
            let _ = connection.send(&response);
        },
    )
}

/// Up to the first empty line.
fn read_head(connection: &mut Connection<TcpStream>) -> Result<Vec<u8>, NoLine> {
    let deadline = Instant::now() + PATIENCE;
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        let left = deadline.saturating_duration_since(Instant::now());
        head.extend(connection.read_line(MAX_HEAD_BYTES.saturating_sub(head.len()), Some(left))?);
        head.push(b'\n');
    }
    Ok(head)
}

fn respond(head: &[u8], page: impl Fn(Format) -> Result<String>) -> String {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let (Ok(_), Some(method), Some(target)) = (request.parse(head), request.method, request.path)
    else {
        return failure("400 Bad Request");
    };
    if !["GET", "HEAD"].contains(&method) {
        return failure("405 Method Not Allowed");
    }
    if !matches!(target.split('?').next(), Some("/metrics" | "/")) {
        return failure("404 Not Found");
    }
    let wants_openmetrics = request.headers.iter().any(|header| {
        let value = String::from_utf8_lossy(header.value).to_lowercase();
        header.name.eq_ignore_ascii_case("accept") && value.contains("application/openmetrics-text")
    });
    let (format, content_type) = match wants_openmetrics {
        true => (
            Format::OpenMetrics,
            "application/openmetrics-text; version=1.0.0",
        ),
        false => (Format::Prometheus, "text/plain; version=0.0.4"),
    };
    let Ok(body) = page(format) else {
        return failure("500 Internal Server Error");
    };
    let head = response_head("200 OK", content_type, body.len());
    if method == "HEAD" { head } else { head + &body }
}

fn response_head(status: &str, content_type: &str, length: usize) -> String {
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}; charset=utf-8\r\n\
         Content-Length: {length}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
    )
}

fn failure(status: &str) -> String {
    response_head(status, "text/plain", status.len() + 1) + status + "\n"
}
