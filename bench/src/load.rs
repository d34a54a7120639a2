//! Load from 64 connections, each with one call in flight. Every reply is checked.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use floodwall_harness::{ADMIN_TOKEN, Process};
use futures_util::future::{LocalBoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};
use http::{HeaderValue, Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tonic::transport::{Channel, Endpoint};

const CONNECTIONS: usize = 64;

/// Makes call number `n` on one connection, and checks the reply.
type Caller = Box<dyn Fn(u64) -> LocalBoxFuture<'static, Result<()>>>;

/// One kind of call to one server. Calls are numbered from 0, on through all turns.
pub(crate) struct Workload {
    connect: Box<dyn Fn() -> LocalBoxFuture<'static, Result<Caller>>>,
    next: Cell<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Measured {
    pub(crate) calls_a_second: f64,
    pub(crate) p99: Duration,
    pub(crate) cpu_per_call: Duration,
}

/// A request with the admin token. Servers that want none get it too, so that all read the same bytes.
pub(crate) fn request(method: Method, path: &str, body: impl Into<Bytes>) -> Request<Full<Bytes>> {
    let request =
        Request::builder().method(method).uri(path).header(header::HOST, HeaderValue::from_static("localhost"));
    request
        .header(header::AUTHORIZATION, format!("Bearer {ADMIN_TOKEN}"))
        .body(Full::new(body.into()))
        .expect("the path is valid")
}

/// A gRPC request with the admin token.
pub(crate) fn with_token<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request
        .metadata_mut()
        .insert("authorization", format!("Bearer {ADMIN_TOKEN}").parse().expect("the token is ASCII"));
    request
}

/// One HTTP/1.1 connection.
pub(crate) struct Http(Mutex<hyper::client::conn::http1::SendRequest<Full<Bytes>>>);

impl Http {
    pub(crate) async fn connect(url: &str) -> Result<Self> {
        let socket = TcpStream::connect(url.trim_start_matches("http://")).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
        tokio::spawn(connection);
        Ok(Self(Mutex::new(sender)))
    }

    /// Sends `request`, and fails unless the reply is a success.
    pub(crate) async fn send(&self, request: Request<Full<Bytes>>) -> Result<http::Response<Bytes>> {
        let mut sender = self.0.lock().await;
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{}: {body:?}", head.status);
        Ok(http::Response::from_parts(head, body))
    }
}

impl Workload {
    /// Opens each connection with `connect`, and makes each call with `call`.
    pub(crate) fn new<C: 'static>(
        connect: impl AsyncFn() -> Result<C> + 'static,
        call: impl AsyncFn(&C, u64) -> Result<()> + 'static,
    ) -> Self {
        let steps = Rc::new((connect, call));
        let connect = move || {
            let steps = steps.clone();
            async move {
                let connection = Rc::new(steps.0().await?);
                let caller: Caller = Box::new(move |n| {
                    let (steps, connection) = (steps.clone(), connection.clone());
                    async move { steps.1(&connection, n).await }.boxed_local()
                });
                Ok(caller)
            }
            .boxed_local()
        };
        Self { connect: Box::new(connect), next: Cell::new(0) }
    }

    /// HTTP calls, each of whose replies must be a success with a body that `is_right`.
    pub(crate) fn http(
        url: &str,
        request: impl Fn(u64) -> Request<Full<Bytes>> + 'static,
        is_right: impl Fn(&[u8]) -> bool + 'static,
    ) -> Self {
        let url = url.to_owned();
        Self::new(
            async move || Http::connect(&url).await,
            async move |http, n| {
                let body = http.send(request(n)).await?.into_body();
                ensure!(is_right(&body), "a wrong reply: {body:?}");
                Ok(())
            },
        )
    }

    /// gRPC calls.
    pub(crate) fn grpc(url: &str, call: impl AsyncFn(Channel, u64) -> Result<()> + 'static) -> Self {
        let url = url.to_owned();
        Self::new(
            async move || Ok(Endpoint::from_shared(url.clone())?.connect().await?),
            async move |channel: &Channel, n| call(channel.clone(), n).await,
        )
    }

    /// Makes `count` calls without timing them, to fill a server.
    pub(crate) async fn fill(&self, count: u64) -> Result<()> {
        let end = self.next.get() + count;
        self.drive(&self.callers().await?, || self.next.get() < end).await.map(drop)
    }

    async fn callers(&self) -> Result<Vec<Caller>> {
        try_join_all((0..CONNECTIONS).map(|_| (self.connect)())).await
    }

    /// Returns how long each call took.
    async fn drive(&self, callers: &[Caller], go_on: impl Fn() -> bool) -> Result<Vec<Duration>> {
        let each = callers.iter().map(async |call| {
            let mut took = Vec::new();
            while go_on() {
                let started = Instant::now();
                call(self.next.replace(self.next.get() + 1)).await?;
                took.push(started.elapsed());
            }
            Ok(took)
        });
        each.collect::<FuturesUnordered<_>>().try_concat().await
    }
}

pub(crate) async fn measure(workload: &Workload, processes: &[&Process], turn: Duration) -> Result<Measured> {
    let callers = workload.callers().await?;
    let warming = Instant::now();
    workload.drive(&callers, || warming.elapsed() < turn / 10).await?;

    let cpu = || processes.iter().map(|process| cpu_time(process)).sum::<Result<Duration>>();
    let (cpu_before, started) = (cpu()?, Instant::now());
    let mut took = workload.drive(&callers, || started.elapsed() < turn).await?;
    let (cpu, elapsed) = (cpu()? - cpu_before, started.elapsed());
    took.sort_unstable();
    Ok(Measured {
        calls_a_second: took.len() as f64 / elapsed.as_secs_f64(),
        p99: took[took.len() * 99 / 100],
        cpu_per_call: cpu / took.len() as u32,
    })
}

/// User and system time so far, over all threads.
pub(crate) fn cpu_time(process: &Process) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let (_, fields) = stat.rsplit_once(')').context("no name in /proc/PID/stat")?;
    let ticks: u64 = fields.split_whitespace().skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
}

/// Resident memory, in MiB.
pub(crate) fn resident_mib(process: &Process) -> Result<f64> {
    status_mib(process, "VmRSS:")
}

/// Resident memory without the pages of files, such as the program itself, which the kernel can take back.
pub(crate) fn own_mib(process: &Process) -> Result<f64> {
    status_mib(process, "RssAnon:")
}

fn status_mib(process: &Process, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    Ok(kib.with_context(|| format!("no {field} in /proc/PID/status"))?.parse::<f64>()? / 1024.0)
}
