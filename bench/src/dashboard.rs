//! The dashboard over a large fleet: time until a page is usable, its size, and the cost of keeping it live.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use floodwall_harness::{ADMIN_TOKEN, Browser, Server};
use futures_util::future::try_join_all;
use http::{HeaderValue, Method, header};
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::cast::{Cast, REST, SDK};
use crate::cpu;
use crate::load::{Http, put_all, request};
use crate::report::{Goal, Row, median};
use crate::stage::Stage;

const SERVICES: u64 = 1000;
const INSTANCES: u64 = 100_000;
const RULES: u64 = 10_000;
const SWITCHES: u64 = 500;
const BUSY_RESOURCES: u64 = 200;
const OPEN_DASHBOARDS: usize = 20;

const MOST_LOAD_MS: f64 = 300.0;
const MOST_KB: f64 = 150.0;
const MOST_PERCENT_OF_A_CORE: f64 = 5.0;

const PAGES: [(&str, &str); 10] = [
    ("overview", "/"),
    ("traffic", "/traffic"),
    ("a resource", "/traffic/resource?name=resource-7"),
    ("services", "/services"),
    ("a service", "/service?name=service-7"),
    ("switches", "/switches"),
    ("rules", "/rules"),
    ("rules, filtered", "/rules?rules=rule-99"),
    ("search", "/search?results=77"),
    ("audit", "/audit"),
];

pub(crate) async fn run(stage: &Stage) {
    let cast = Cast::new(stage);
    stage.row("Load a page", while_busy(&cast, async |server| page_loads(stage, server).await)).await;
    stage.row("20 open dashboards", while_busy(&cast, async |server| open_dashboards(stage, server).await)).await;
}

async fn while_busy(cast: &Cast<'_>, measure: impl AsyncFn(&Server) -> Result<Row>) -> Result<Row> {
    let server = cast.floodwall(REST).await?;
    cast.once(REST, "a large fleet", fill(&server.url)).await?;
    let measuring = async {
        // Long enough for the figures of "now" to be there.
        sleep(Duration::from_secs(2)).await;
        measure(server).await
    };
    tokio::select! {
        Err(failure) = keep_busy(cast) => Err(failure),
        row = measuring => Ok(row?.note("With 1,000 services, 100,000 instances, 10,000 rules and 200 busy resources.")),
    }
}

async fn fill(url: &str) -> Result<()> {
    let rule = |n| json!({"kind": "rate", "resource": format!("resource-{n}"), "limit": 100});
    put_all(url, RULES, move |n| (format!("rules/rule-{n}"), rule(n))).await?;
    put_all(url, SWITCHES, |n| (format!("switches/switch-{n}"), json!({"degraded": n % 100 == 0}))).await?;
    let instance = |n: u64| json!({"address": format!("127.0.0.1:{}", 20_000 + n / SERVICES), "ttl": "1h"});
    put_all(url, INSTANCES, move |n| (format!("services/service-{}/instances/instance-{n}", n % SERVICES), instance(n)))
        .await
}

/// Gives the traffic pages something to show.
async fn keep_busy(cast: &Cast<'_>) -> Result<()> {
    let client = cast.client(SDK).await?;
    let (guard, mut ticks) = (client.guard().await?, interval(Duration::from_millis(200)));
    loop {
        ticks.tick().await;
        for n in 0..BUSY_RESOURCES {
            guard.run(format!("resource-{n}").as_str(), async { Ok::<_, ()>(()) }, drop).await;
        }
    }
}

/// By the browser's own clock, until the page is parsed and its script has run.
async fn page_loads(stage: &Stage, server: &Server) -> Result<Row> {
    const MEASURE: &str = "const [page] = performance.getEntriesByType('navigation');
        const files = performance.getEntriesByType('resource').filter((file) => file.name.includes('/assets/'));
        return [page.loadEventStart, [page, ...files].reduce((sum, file) => sum + file.encodedBodySize, 0), page.responseStatus]";
    let browser = Browser::open().await;
    browser.sign_in(&server.url, ADMIN_TOKEN).await;
    let (mut row, mut heaviest_kb) = (Row::new("ms"), 0.0_f64);
    for (name, path) in PAGES {
        let mut times = Vec::new();
        for _ in 0..stage.rounds() {
            browser.goto(&format!("{}{path}", server.url)).await?;
            let [took, size, status]: [f64; 3] = serde_json::from_value(browser.execute(MEASURE, Vec::new()).await?)?;
            ensure!(status == 200.0, "{path} gave {status}");
            times.push(took);
            heaviest_kb = heaviest_kb.max(size / 1e3);
        }
        row = row.ours(name, Goal::AtMost(MOST_LOAD_MS), median(times));
    }
    Ok(row.note(format!(
        "In Chromium. The heaviest page is {heaviest_kb:.0} KB with nothing cached, for a goal of {MOST_KB}."
    )))
}

/// Each asks once a second, as the script does, but always for the whole page.
async fn open_dashboards(stage: &Stage, server: &Server) -> Result<Row> {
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
        let (started, before) = (Instant::now(), cpu::time(&server.process)?);
        let watching = try_join_all(paths.iter().cycle().take(OPEN_DASHBOARDS).map(|path| watch(path)));
        tokio::join!(watching, sleep(Duration::from_secs(seconds.into()))).0?;
        anyhow::Ok(100.0 * (cpu::time(&server.process)? - before).as_secs_f64() / started.elapsed().as_secs_f64())
    };
    let mut row = Row::new("% of a core").ours("none open", Goal::None, share_of_a_core(&[]).await?);
    let each = PAGES.map(|(name, path)| (name, vec![path]));
    for (name, paths) in [("spread over the pages", PAGES.map(|(_, path)| path).into())].into_iter().chain(each) {
        row = row.ours(name, Goal::AtMost(MOST_PERCENT_OF_A_CORE), share_of_a_core(&paths).await?);
    }
    Ok(row)
}
