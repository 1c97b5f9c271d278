//! Fetching a page. No error quotes the address, which may hold a secret.
//!
//! HTTPS goes through the host's `curl`. The usual TLS libraries for Rust link code that cannot be
//! combined with GPL-2.0-only, and this way the host's own trust store and security updates apply.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::job::last_line;

const MAX_PAGE_BYTES: u64 = 64 << 20;
const MAX_TOKEN_BYTES: u64 = 64 << 10;

/// What it takes to be let in. Only the files' names are ever stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
}

pub struct Answer {
    pub status: u16,
    pub body: String,
    /// When the server began to answer.
    pub at: Instant,
}

impl Answer {
    pub fn success(self) -> Result<Self> {
        match self.status {
            200..300 => Ok(self),
            status @ 300..=399 => bail!("it answers {status}; give the final address"),
            status @ (401 | 403) => bail!("it answers {status}; check --metric-token-file"),
            status => bail!("it answers {status}"),
        }
    }
}

impl Access {
    pub fn validate(&self, url: &str) -> Result<()> {
        ensure!(
            url.starts_with("http://") || url.starts_with("https://"),
            "the metric's address must begin with http:// or https://"
        );
        ensure!(
            !url.contains(|c: char| c.is_control() || c == ' '),
            "the metric's address has a space or a control character; write a space as %20"
        );
        ensure!(
            self.ca_file.is_none() || url.starts_with("https://"),
            "--metric-ca-file needs an address that begins with https://"
        );
        Ok(())
    }

    /// Read for every request, since tokens are rotated while an experiment runs.
    fn authorization(&self) -> Result<Option<String>> {
        let Some(path) = &self.token_file else {
            return Ok(None);
        };
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_TOKEN_BYTES).read_to_string(&mut text))
            .with_context(|| format!("cannot read the token in {}", path.display()))?;
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            (1..MAX_TOKEN_BYTES).contains(&(token.len() as u64))
                && token.bytes().all(|byte| byte.is_ascii_graphic()),
            "{} must hold the token alone, as one word of under 64 KiB",
            path.display()
        );
        Ok(Some(format!("Bearer {token}")))
    }

    /// The metric must be this host's, and the token is for that server alone, so the request goes
    /// where it was told: through no proxy, and after no redirection.
    pub fn get(&self, url: &str, accept: &str, timeout: Duration) -> Result<Answer> {
        let mut headers = vec![("Accept", accept.to_owned())];
        headers.extend(self.authorization()?.map(|value| ("Authorization", value)));
        if url.starts_with("https://") {
            return self.get_with_curl(url, &headers, timeout);
        }
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(timeout));
        let mut request = config.build().new_agent().get(url);
        for (name, value) in &headers {
            request = request.header(*name, value);
        }
        let response = request.call().map_err(|error| match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => anyhow!("the address is malformed"),
            other => other.into(),
        })?;
        Ok(Answer {
            at: Instant::now(),
            status: response.status().as_u16(),
            body: read_page(response.into_body().into_reader())?,
        })
    }

    fn get_with_curl(
        &self,
        url: &str,
        headers: &[(&str, String)],
        timeout: Duration,
    ) -> Result<Answer> {
        // Any user can read a command line, so the address and the token go through a pipe.
        let option = |name: &str, value: &str| {
            let value = value.replace('\\', r"\\").replace('"', "\\\"");
            format!("{name} = \"{value}\"\n")
        };
        let mut options = option("url", url);
        for (name, value) in headers {
            options += &option("header", &format!("{name}: {value}"));
        }
        let mut command = Command::new("curl");
        let seconds = format!("{:.3}", timeout.as_secs_f64().max(0.001));
        command
            .args(["--disable", "--silent", "--show-error", "--globoff"])
            .args(["--no-buffer", "--noproxy", "*", "--config", "-"])
            .args(["--write-out", "%{stderr}%{http_code}"])
            .args(["--max-time", &seconds]);
        if let Some(path) = &self.ca_file {
            command.arg("--cacert").arg(path);
        }
        let mut curl = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .context("HTTPS needs the program curl; install it")?;
        let (mut input, output) = curl
            .stdin
            .take()
            .zip(curl.stdout.take())
            .context("curl has no pipes")?;
        // If curl has ended, it says why below.
        let _ = input.write_all(options.as_bytes());
        drop(input);
        let mut output = BufReader::new(output);
        let _ = output.fill_buf();
        let at = Instant::now();
        let body = read_page(output);
        let ended = curl.wait_with_output()?;
        let (body, said) = (body?, String::from_utf8_lossy(&ended.stderr));
        let complaint = said.lines().next().and_then(last_line).unwrap_or_default();
        match ended.status.code() {
            Some(0) => {}
            Some(3) => bail!("the address is malformed"),
            Some(60) => bail!("{complaint}; name the certificate's issuer with --metric-ca-file"),
            _ => bail!("{complaint}"),
        }
        let status = last_line(&said).and_then(|line| line.parse().ok());
        let status = status.context("curl gave no status")?;
        Ok(Answer { status, body, at })
    }
}

fn read_page(page: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    let length = page.take(MAX_PAGE_BYTES + 1).read_to_end(&mut bytes);
    ensure!(
        length.context("the page broke off")? as u64 <= MAX_PAGE_BYTES,
        "the page is longer than 64 MiB"
    );
    Ok(String::from_utf8_lossy(&bytes).into())
}
