//! Just enough of Redis's protocol to run Lua scripts.

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use crate::load::Workload;

/// One connection, with one call in flight.
pub(crate) struct Redis(Mutex<BufReader<TcpStream>>);

impl Redis {
    pub(crate) async fn connect(url: &str) -> Result<Self> {
        let socket = TcpStream::connect(url.trim_start_matches("redis://")).await?;
        socket.set_nodelay(true)?;
        Ok(Self(Mutex::new(BufReader::new(socket))))
    }

    /// Sends a command whose reply is a number or one line of text.
    pub(crate) async fn call(&self, words: &[&str]) -> Result<String> {
        let mut command = Vec::with_capacity(256);
        write!(command, "*{}\r\n", words.len())?;
        words.iter().try_for_each(|word| write!(command, "${}\r\n{word}\r\n", word.len()))?;
        let (mut socket, mut line) = (self.0.lock().await, String::new());
        socket.write_all(&command).await?;
        socket.read_line(&mut line).await?;
        match line.trim_end().split_at_checked(1).context("Redis closed the connection")? {
            (":" | "+", value) => Ok(value.to_owned()),
            ("$", length) if length != "-1" => {
                line.clear();
                socket.read_line(&mut line).await?;
                Ok(line.trim_end().to_owned())
            }
            _ => bail!("Redis answered {line:?}"),
        }
    }
}

/// Runs `script` with the `arguments` of each call's number, which start with the count of keys.
pub(crate) async fn lua(
    url: &str,
    script: &str,
    arguments: impl Fn(u64) -> String + 'static,
    is_right: impl Fn(&str) -> bool + 'static,
) -> Result<Workload> {
    let (url, script) = (url.to_owned(), Redis::connect(url).await?.call(&["SCRIPT", "LOAD", script]).await?);
    let call = async move |redis: &Redis, n| {
        let arguments = arguments(n);
        let reply =
            redis.call(&["EVALSHA", &script].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>()).await?;
        ensure!(is_right(&reply), "a wrong reply: {reply}");
        Ok(())
    };
    Ok(Workload::new(async move || Redis::connect(&url).await, call))
}
