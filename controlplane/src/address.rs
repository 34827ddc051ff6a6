//! Where a switch is, and how to talk to it.

use crate::{Error, Result};
use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Thrift,
    P4Runtime,
}

/// `thrift://HOST:PORT`, `p4rt://HOST:PORT`, or `HOST:PORT` for Thrift. An IPv6 host goes in brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub protocol: Protocol,
    /// Without brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub(crate) fn authority(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |cause: &str| {
            Error::Invalid(format!(
                "`{text}` is not a switch address: {cause}. Write thrift://HOST:PORT or p4rt://HOST:PORT"
            ))
        };
        let trimmed = text.trim();
        let (scheme, rest) = trimmed.split_once("://").unwrap_or(("thrift", trimmed));
        let protocol = match scheme.to_ascii_lowercase().as_str() {
            "thrift" => Protocol::Thrift,
            "p4rt" => Protocol::P4Runtime,
            _ => return Err(invalid("the protocol is unknown")),
        };
        let (host, port) = rest.trim_end_matches('/').rsplit_once(':').ok_or_else(|| invalid("it has no port"))?;
        let port = port.parse().ok().filter(|&port| port != 0).ok_or_else(|| invalid("the port is not 1 to 65535"))?;
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
            None if is_name => host,
            _ => return Err(invalid("the host is not a name, an IPv4 address or an IPv6 address in brackets")),
        };
        Ok(Self { protocol, host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.protocol == Protocol::Thrift { "thrift" } else { "p4rt" };
        write!(f, "{scheme}://{}", self.authority())
    }
}

#[derive(Clone, Debug)]
pub struct Options {
    /// P4Runtime only.
    pub device_id: u64,
    /// P4Runtime only. Thrift refuses it rather than talk in the clear.
    pub tls: Option<Tls>,
    /// Become P4Runtime's primary even if a controller that is not p4cep holds the switch.
    pub take_over: bool,
    /// How long the switch may leave a liveness check unanswered.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { device_id: 0, tls: None, take_over: false, timeout: Duration::from_secs(4) }
    }
}

/// PEM files. `cert` and `key` go together, for a switch that authenticates its clients.
#[derive(Clone, Debug)]
pub struct Tls {
    pub ca: PathBuf,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_in_full() {
        for (text, full) in [
            ("localhost:9090", "thrift://localhost:9090"),
            (" P4RT://127.0.0.1:9559/", "p4rt://127.0.0.1:9559"),
            ("thrift://[::1]:1", "thrift://[::1]:1"),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn bad_addresses_name_the_cause() {
        for (text, cause) in [
            ("", "no port"),
            ("http://a:1", "protocol"),
            ("a:65536", "port is not"),
            ("a:0", "port is not"),
            ("::1:9090", "brackets"),
            ("p4rt://a/b:1", "host"),
            (":1", "host"),
        ] {
            let message = text.parse::<Address>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
