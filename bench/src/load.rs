//! Load from 64 connections, each with one call in flight. Every reply is checked.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use floodwall_harness::{ADMIN_TOKEN, Process};
use futures_util::future::{LocalBoxFuture, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use prost::Message;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::{MissedTickBehavior, interval};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use crate::cpu;
use crate::report::{Load, Sample};

const CONNECTIONS: u64 = 64;
const CHURN_EVERY: Duration = Duration::from_millis(5);
pub(crate) const CHURN: &str = "Churn: what is read changes 200 times a second, and the cost of that counts too.";
/// The unit of a turn's figure.
pub(crate) const CPU_PER_CALL: &str = "µs";

/// Makes call number `n` on one connection, and checks the reply.
pub(crate) type Caller = Box<dyn Fn(u64) -> LocalBoxFuture<'static, Result<()>>>;

/// One kind of call to one server. Calls are numbered from 0, on through all turns.
pub(crate) struct Workload {
    connect: Box<dyn Fn() -> LocalBoxFuture<'static, Result<Caller>>>,
    next: Cell<u64>,
    shape: Rc<OnceCell<Shape>>,
    supply: Option<Box<Workload>>,
    churn: Option<Box<Workload>>,
}

/// What a workload's first call looked like, for a bare handler to get the same.
pub(crate) enum Shape {
    Http { request: Box<Request<Full<Bytes>>>, reply_bytes: usize },
    Grpc { request_bytes: usize, reply_bytes: usize },
}

/// Call `n`'s pick among `count` things: far from the pick before, and each thing as often.
pub(crate) fn scattered(n: u64, count: u64) -> u64 {
    n * 7919 % count
}

/// How often `marker` is in `reply`. Parsing it instead would leave the server waiting for the load.
pub(crate) fn occurrences(reply: &[u8], marker: &str) -> u64 {
    memchr::memmem::find_iter(reply, marker).count() as u64
}

pub(crate) async fn channel(url: &str) -> Result<Channel> {
    Ok(Endpoint::from_shared(url.to_owned())?.connect().await?)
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

/// Makes `count` calls of `PUT` below `/api/v1`, each with the path and body that `call` gives.
pub(crate) async fn put_all(url: &str, count: u64, call: impl Fn(u64) -> (String, Value) + 'static) -> Result<()> {
    let put = move |n| {
        let (path, body) = call(n);
        request(Method::PUT, &format!("/api/v1/{path}"), body.to_string())
    };
    Workload::http(url, put, |_| true).fill(count).await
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
    pub(crate) async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>> {
        let reply = self.exchange(request).await?;
        ensure!(reply.status().is_success(), "{}: {:?}", reply.status(), reply.body());
        Ok(reply)
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Response<Bytes>> {
        self.send(request(Method::GET, path, "")).await
    }

    async fn exchange(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>> {
        let mut sender = self.0.lock().await;
        sender.ready().await?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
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
        Self { connect: Box::new(connect), next: Cell::new(0), shape: Rc::default(), supply: None, churn: None }
    }

    /// HTTP calls, each of whose replies must be a success with a body that `is_right`.
    pub(crate) fn http(
        url: &str,
        request: impl Fn(u64) -> Request<Full<Bytes>> + 'static,
        is_right: impl Fn(&[u8]) -> bool + 'static,
    ) -> Self {
        Self::any_http(url, request, move |reply| reply.status().is_success() && is_right(reply.body()))
    }

    /// HTTP calls whose replies need not be successes.
    pub(crate) fn any_http(
        url: &str,
        request: impl Fn(u64) -> Request<Full<Bytes>> + 'static,
        is_right: impl Fn(&Response<Bytes>) -> bool + 'static,
    ) -> Self {
        let (url, shape) = (url.to_owned(), Rc::<OnceCell<Shape>>::default());
        let first = shape.clone();
        let call = async move |http: &Http, n| {
            let reply = http.exchange(request(n)).await?;
            ensure!(is_right(&reply), "a wrong reply, {}: {:?}", reply.status(), reply.body());
            first.get_or_init(|| Shape::Http { request: request(n).into(), reply_bytes: reply.body().len() });
            Ok(())
        };
        Self { shape, ..Self::new(async move || Http::connect(&url).await, call) }
    }

    /// Unary gRPC calls to the method at `path`.
    pub(crate) fn grpc<Q: Message + 'static, A: Message + Default + 'static>(
        url: &str,
        path: &'static str,
        request: impl Fn(u64) -> Q + 'static,
        is_right: impl Fn(&A) -> bool + 'static,
    ) -> Self {
        let (url, shape) = (url.to_owned(), Rc::<OnceCell<Shape>>::default());
        let first = shape.clone();
        let call = async move |channel: &Channel, n| {
            let (mut grpc, path) = (Grpc::new(channel.clone()), PathAndQuery::from_static(path));
            grpc.ready().await?;
            let reply: A = grpc.unary(with_token(request(n)), path, ProstCodec::default()).await?.into_inner();
            ensure!(is_right(&reply), "a wrong reply, of {} bytes", reply.encoded_len());
            first.get_or_init(|| Shape::Grpc {
                request_bytes: request(n).encoded_len(),
                reply_bytes: reply.encoded_len(),
            });
            Ok(())
        };
        Self { shape, ..Self::new(async move || channel(&url).await, call) }
    }

    /// Calls through etcd's own client, which speaks gRPC.
    pub(crate) fn etcd(url: &str, call: impl AsyncFn(&etcd_client::Client, u64) -> Result<()> + 'static) -> Self {
        let url = url.to_owned();
        Self::new(async move || Ok(etcd_client::Client::connect([&url], None).await?), call)
    }

    /// Each call uses up what the call of `supply` with its number has made, outside the turn.
    pub(crate) fn using_up(self, supply: Self) -> Self {
        Self { supply: Some(supply.into()), ..self }
    }

    /// During each turn, the server also gets 200 calls a second of `churn`, whose cost counts too.
    pub(crate) fn during(self, churn: Self) -> Self {
        Self { churn: Some(churn.into()), ..self }
    }

    /// None before the first call, and for calls that no bare handler takes.
    pub(crate) fn shape(&self) -> Option<&Shape> {
        self.shape.get()
    }

    /// Makes `count` calls without timing them, to fill a server.
    pub(crate) async fn fill(&self, count: u64) -> Result<()> {
        let end = self.next.get() + count;
        self.drive(&self.callers(count.min(CONNECTIONS)).await?, || self.next.get() < end).await.map(drop)
    }

    /// One turn. Its figure is the CPU per call of all `processes`, of which the first is the one called.
    pub(crate) async fn measure(&self, processes: &[&Process], turn: Duration) -> Result<Sample> {
        let (callers, first) = (self.callers(CONNECTIONS).await?, self.next.get());
        if let Some(supply) = &self.supply {
            supply.fill(CONNECTIONS).await?;
            self.drive(&callers, || self.next.get() < first + CONNECTIONS).await?;
            supply.drive(&supply.callers(CONNECTIONS).await?, lasting(turn / 2)).await?;
        } else {
            self.drive(&callers, lasting(turn / 10)).await?;
        }

        let cpu = || processes.iter().map(|process| cpu::time(process)).collect::<Result<Vec<_>>>();
        let (before, started, has_time) = (cpu()?, Instant::now(), lasting(turn));
        let go_on = || self.supply.as_ref().map_or_else(&has_time, |supply| self.next < supply.next);
        let mut took = tokio::select! {
            took = self.drive(&callers, go_on) => took?,
            Err(failure) = self.keep_churning() => return Err(failure.context("the churn")),
        };
        let (after, elapsed, calls) = (cpu()?, started.elapsed(), took.len());
        let per_call = |(after, before): (Duration, Duration)| (after - before).as_secs_f64() * 1e6 / calls as f64;
        let spent: Vec<_> = after.into_iter().zip(before).map(per_call).collect();
        took.sort_unstable();
        let load = Load {
            calls_a_second: calls as f64 / elapsed.as_secs_f64(),
            p99_ms: took.get(calls * 99 / 100).context("the turn is too short for a call")?.as_secs_f64() * 1e3,
            resident_mib: processes.iter().map(|process| resident_mib(process)).sum::<Result<_>>()?,
            cpu_behind: spent[1..].iter().sum(),
        };
        Ok(Sample { figure: spent.iter().sum(), load: Some(load) })
    }

    /// The calls a second of one turn.
    pub(crate) async fn rate(&self, processes: &[&Process], turn: Duration) -> Result<f64> {
        Ok(self.measure(processes, turn).await?.load.expect("a turn under load has it").calls_a_second)
    }

    async fn keep_churning(&self) -> Result<()> {
        let Some(churn) = &self.churn else { return Ok(()) };
        let (call, mut ticks) = (churn.caller().await?, interval(CHURN_EVERY));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            call(churn.next.replace(churn.next.get() + 1)).await?;
        }
    }

    /// One connection, for calls that are timed one by one.
    pub(crate) async fn caller(&self) -> Result<Caller> {
        (self.connect)().await
    }

    async fn callers(&self, count: u64) -> Result<Vec<Caller>> {
        try_join_all((0..count).map(|_| self.caller())).await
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

/// True for `period` from now.
fn lasting(period: Duration) -> impl Fn() -> bool {
    let started = Instant::now();
    move || started.elapsed() < period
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
