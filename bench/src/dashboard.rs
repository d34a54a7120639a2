//! The dashboard over a large fleet: time until a page is usable, its size, and the cost of keeping it live.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use floodwall_client::Client;
use floodwall_harness::{ADMIN_TOKEN, Backing, Browser, Server};
use futures_util::future::try_join_all;
use http::{HeaderValue, Method, header};
use serde_json::{Value, json};
use tokio::time::{interval, sleep};

use crate::load::{Http, Workload, cpu_time, request};
use crate::report;
use crate::stage::Stage;

const SERVICES: u64 = 1000;
const INSTANCES: u64 = 100_000;
const RULES: u64 = 10_000;
const SWITCHES: u64 = 500;
const BUSY_RESOURCES: u64 = 200;
const OPEN_DASHBOARDS: usize = 20;

const PAGES: [&str; 10] = [
    "/",
    "/traffic",
    "/traffic/resource?name=resource-7",
    "/services",
    "/service?name=service-7",
    "/switches",
    "/rules",
    "/rules?rules=rule-99",
    "/search?results=77",
    "/audit",
];

pub(crate) async fn run(stage: &Stage) -> Result<()> {
    let server = stage.floodwall(&Backing::Embedded).await?;
    fill(&server).await?;
    let rows = async {
        // Long enough for the figures of "now" to be there.
        sleep(Duration::from_secs(2)).await;
        if stage.wants("page loads") {
            page_loads(stage, &server).await?;
        }
        if stage.wants("open dashboards") {
            open_dashboards(stage, &server).await?;
        }
        Ok(())
    };
    tokio::select! {
        failed = keep_busy(&server) => failed,
        done = rows => done,
    }
}

async fn fill(server: &Server) -> Result<()> {
    let put = async |count, call: fn(u64) -> (String, Value)| {
        let call = move |n| {
            let (path, body) = call(n);
            request(Method::PUT, &format!("/api/v1/{path}"), body.to_string())
        };
        Workload::http(&server.url, call, |_| true).fill(count).await
    };
    put(RULES, |n| {
        (format!("rules/rule-{n}"), json!({"kind": "rate", "resource": format!("resource-{n}"), "limit": 100}))
    })
    .await?;
    put(SWITCHES, |n| (format!("switches/switch-{n}"), json!({"degraded": n % 100 == 0}))).await?;
    put(INSTANCES, |n| {
        let instance = json!({"address": format!("127.0.0.1:{}", 20_000 + n / SERVICES), "ttl": "1h"});
        (format!("services/service-{}/instances/instance-{n}", n % SERVICES), instance)
    })
    .await
}

/// Gives the traffic pages something to show.
async fn keep_busy(server: &Server) -> Result<()> {
    let client = Client::builder("bench").servers([&server.url]).token(ADMIN_TOKEN).no_cache().connect().await?;
    let (guard, mut ticks) = (client.guard().await?, interval(Duration::from_millis(200)));
    loop {
        ticks.tick().await;
        for n in 0..BUSY_RESOURCES {
            guard.run(format!("resource-{n}").as_str(), async { Ok::<_, ()>(()) }, drop).await;
        }
    }
}

/// By the browser's own clock, until the page is parsed and its script has run.
async fn page_loads(stage: &Stage, server: &Server) -> Result<()> {
    const MEASURE: &str = "const [page] = performance.getEntriesByType('navigation');
        const files = performance.getEntriesByType('resource').filter((file) => file.name.includes('/assets/'));
        return [page.loadEventStart, [page, ...files].reduce((sum, file) => sum + file.encodedBodySize, 0), page.responseStatus]";
    let browser = Browser::open().await;
    browser.sign_in(&server.url, ADMIN_TOKEN).await;
    println!("page loads in Chromium, with {SERVICES} services, {INSTANCES} instances and {RULES} rules");
    for path in PAGES {
        let (mut times, mut bytes) = (Vec::new(), 0.0);
        for _ in 0..stage.rounds {
            browser.goto(&format!("{}{path}", server.url)).await?;
            let [took, size, status]: [f64; 3] = serde_json::from_value(browser.execute(MEASURE, Vec::new()).await?)?;
            ensure!(status == 200.0, "{path} gave {status}");
            times.push(took);
            bytes = size;
        }
        println!("  {path:<36} {:>7.0} ms  {:>6.1} KB with nothing cached", report::median(times), bytes / 1e3);
    }
    Ok(())
}

/// Each asks once a second, as the script does, but always for the whole page.
async fn open_dashboards(stage: &Stage, server: &Server) -> Result<()> {
    let mut sign_in = request(Method::POST, "/sign-in", format!("token={ADMIN_TOKEN}"));
    sign_in.headers_mut().insert("floodwall-script", HeaderValue::from_static("1"));
    let signed_in = Http::connect(&server.url).await?.send(sign_in).await?;
    let cookie = signed_in.headers()[header::SET_COOKIE]
        .to_str()?
        .split(';')
        .next()
        .context("no cookie")?
        .parse::<HeaderValue>()?;
    let seconds = stage.turn().as_secs().max(1) as u32;
    let watch = async |path: &str| {
        let (connection, mut ticks) = (Http::connect(&server.url).await?, interval(Duration::from_secs(1)));
        ticks.tick().await;
        for _ in 0..seconds {
            let mut ask = request(Method::GET, path, "");
            ask.headers_mut().insert(header::COOKIE, cookie.clone());
            connection.send(ask).await?;
            ticks.tick().await;
        }
        anyhow::Ok(())
    };
    let share_of_a_core = async |paths: &[&str]| {
        let (started, before) = (Instant::now(), cpu_time(&server.process)?);
        let watching = try_join_all(paths.iter().cycle().take(OPEN_DASHBOARDS).map(|path| watch(path)));
        tokio::join!(watching, sleep(Duration::from_secs(seconds.into()))).0?;
        anyhow::Ok(100.0 * (cpu_time(&server.process)? - before).as_secs_f64() / started.elapsed().as_secs_f64())
    };
    println!("{OPEN_DASHBOARDS} open dashboards: all of the server's CPU");
    let each = PAGES.iter().map(|path| (*path, std::slice::from_ref(path)));
    for (name, paths) in [("none open", &[][..]), ("spread over these pages", &PAGES)].into_iter().chain(each) {
        println!("  {name:<36} {:>7.1} % of a core", share_of_a_core(paths).await?);
    }
    Ok(())
}
