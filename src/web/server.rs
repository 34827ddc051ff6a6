//! Serves the page, its state and the metrics, on loopback alone.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use p4cep_compiler::Query;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::metrics;
use super::snapshot::Snapshot;
use crate::explain;

const DEFAULT_PORT: u16 = 7412;
/// Idle visitors must not use up the descriptors that the query needs.
const MOST_CONNECTIONS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);
/// Longer than Prometheus's usual pause between scrapes.
const WATCHED_FOR: Duration = Duration::from_secs(120);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) struct Board {
    /// Every user of the machine can reach the port, so the page and its data lie under this secret path.
    pub token: String,
    page: String,
    snapshot: Mutex<Arc<Snapshot>>,
    asked: Mutex<Option<Instant>>,
}

fn locked<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Board {
    pub(super) fn new(query: &Query) -> Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).ok().context("the system gives no random numbers")?;
        let token = format!("{:032x}", u128::from_be_bytes(secret));
        let values = json!({ "file": explain::printable(&query.file), "figures": explain::machine_figures(query) });
        let page = explain::page(include_str!("page.html"), values);
        Ok(Self { token, page, snapshot: Mutex::default(), asked: None.into() })
    }

    pub(super) fn publish(&self, snapshot: Snapshot) {
        *locked(&self.snapshot) = snapshot.into();
    }

    pub(super) fn is_watched(&self) -> bool {
        locked(&self.asked).is_some_and(|asked| asked.elapsed() < WATCHED_FOR)
    }

    fn read(&self) -> Arc<Snapshot> {
        *locked(&self.asked) = Some(Instant::now());
        locked(&self.snapshot).clone()
    }

    fn answer<Body>(&self, request: &Request<Body>) -> Response<String> {
        let refusal = |status, why: &str| (status, "text/plain", format!("{why}\n"));
        let found = |kind, body| (StatusCode::OK, kind, body);
        let path = request.uri().path();
        let is_token = |start: &str| bool::from(start.as_bytes().ct_eq(format!("/{}", self.token).as_bytes()));
        let guarded = path.split_at_checked(1 + self.token.len()).filter(|(start, _)| is_token(start));
        let (status, kind, body) = match guarded.map_or(path, |(_, rest)| rest) {
            _ if !is_for_loopback(request) => {
                refusal(StatusCode::FORBIDDEN, "ask for this page as localhost or 127.0.0.1")
            }
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                refusal(StatusCode::METHOD_NOT_ALLOWED, "this page can only be read")
            }
            "/metrics" => found("text/plain; version=0.0.4", metrics::text(&self.read())),
            _ if guarded.is_none() => refusal(StatusCode::FORBIDDEN, "open the whole address that p4cep printed"),
            "/" => found("text/html", self.page.clone()),
            "/page.js" => found("text/javascript", include_str!("page.js").into()),
            "/page.css" => found("text/css", [explain::STYLE, include_str!("page.css")].concat()),
            "/state" => found("application/json", serde_json::to_string(&*self.read()).unwrap_or_default()),
            _ => {
                refusal(StatusCode::NOT_FOUND, "there is no such page; the address that p4cep printed ends in a slash")
            }
        };
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))
            .header(header::CONTENT_SECURITY_POLICY, POLICY)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::REFERRER_POLICY, "no-referrer")
            .header(header::ALLOW, "GET, HEAD")
            .header("cross-origin-resource-policy", "same-origin");
        response.body(body).expect("the headers are well formed")
    }
}

/// A site can point its own name at 127.0.0.1, and read what answers to it. Any port will do, for the sake of tunnels.
fn is_for_loopback<Body>(request: &Request<Body>) -> bool {
    let is_loopback = |host: &str| ["localhost", "127.0.0.1", "[::1]"].iter().any(|own| own.eq_ignore_ascii_case(host));
    let names_loopback = |value: &HeaderValue| {
        Authority::try_from(value.as_bytes())
            .is_ok_and(|named| is_loopback(named.host()) && !named.as_str().contains('@'))
    };
    matches!(Vec::from_iter(request.headers().get_all(header::HOST))[..], [only] if names_loopback(only))
        && request.uri().host().is_none_or(is_loopback)
}

/// The server runs until the process ends.
pub(super) fn start(board: Arc<Board>, port: Option<u16>) -> Result<SocketAddr> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = match port {
        Some(port) => bind(port).with_context(|| format!("cannot serve on port {port}; give another --web-port"))?,
        None => bind(DEFAULT_PORT).or_else(|_| bind(0)).context("cannot serve on 127.0.0.1")?,
    };
    listener.set_nonblocking(true)?;
    let (address, runtime) = (listener.local_addr()?, p4cep_runtime::install::runtime()?);
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    std::thread::spawn(move || runtime.block_on(serve(listener, board)));
    Ok(address)
}

async fn serve(listener: tokio::net::TcpListener, board: Arc<Board>) {
    let capacity = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(seat) = capacity.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PATIENCE / 50).await;
            continue;
        };
        let board = board.clone();
        let service = service_fn(move |request| std::future::ready(Ok::<_, Infallible>(board.answer(&request))));
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).keep_alive(false).half_close(true);
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        // A visitor's failure is its own.
        tokio::spawn(async move { drop((tokio::time::timeout(LONGEST_CONNECTION, connection).await, seat)) });
    }
}
