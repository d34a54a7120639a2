//! `floodwall id`.

use anyhow::Result;
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use clap::{Args, Subcommand};
use floodwall_idgen::DEFAULT_GENERATOR;
use floodwall_model::Name;
use serde_json::json;

use super::{get, print_fields};
use crate::output;
use crate::remote::Remote;

#[derive(Args)]
pub(crate) struct Options {
    /// How many IDs, up to 100000.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// A number to put into each ID, if the layout has tag bits.
    #[arg(long, default_value_t = 0)]
    tag: u32,
    /// The generator.
    #[arg(long, short = 'g', global = true, default_value = DEFAULT_GENERATOR, value_name = "NAME")]
    generator: Name,
    #[command(subcommand)]
    question: Option<Question>,
}

#[derive(Subcommand)]
enum Question {
    /// Show the time, machine and sequence in an ID.
    Decode {
        /// The ID.
        id: i64,
    },
    /// Show the first and last possible ID of a time range, both ends included.
    #[command(after_help = "Example:\n  floodwall id range 2026-03-01 2026-03-01T11:59:59.999+08:00")]
    Range {
        /// A time in RFC 3339, or a date, which stands for its start in UTC.
        #[arg(value_parser = |text: &str| time_or_date(text, NaiveTime::MIN))]
        from: DateTime<Utc>,
        /// A time in RFC 3339, or a date, which stands for its end in UTC.
        #[arg(value_parser = |text: &str| time_or_date(text, END_OF_DAY))]
        to: DateTime<Utc>,
    },
}

const END_OF_DAY: NaiveTime = NaiveTime::from_hms_milli_opt(23, 59, 59, 999).expect("it is a time of day");

fn time_or_date(text: &str, time_of_day: NaiveTime) -> Result<DateTime<Utc>, &'static str> {
    let of_date = |_| text.parse().map(|date: NaiveDate| date.and_time(time_of_day).and_utc());
    text.parse().or_else(of_date).map_err(|_| "expected a time such as 2026-03-01T12:00:00Z, or a date")
}

impl Options {
    pub(super) async fn run(self, remote: &Remote) -> Result<()> {
        let generator = &*self.generator;
        match self.question {
            None => {
                // Through the SDK, which tries the next server when one refuses.
                let client = remote.sdk("floodwall-id")?.connect().await?;
                let ids = client.generator(generator).tagged(self.tag).batch(self.count).await?;
                let ids: Vec<_> = ids.iter().map(i64::to_string).collect();
                if remote.json { output::json(&json!({"ids": ids})) } else { output::line(ids.join("\n")) }
            }
            Some(Question::Decode { id }) => {
                let reply = get(remote, &["ids", &id.to_string()], &[("generator", generator)]).await?;
                remote.print(&reply, |reply| print_fields(reply, &["time", "tag", "machine", "sequence"]))
            }
            Some(Question::Range { from, to }) => {
                let period = [("from", &*from.to_rfc3339()), ("to", &*to.to_rfc3339())];
                let reply = get(remote, &["generators", generator, "range"], &period).await?;
                remote.print(&reply, |reply| print_fields(reply, &["first", "last"]))
            }
        }
    }
}
