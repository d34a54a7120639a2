//! A TCP proxy on loopback, to put network faults between two processes.

use tokio::io::{copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Pass,
    Cut,
    Silent,
    LosingReplies,
}

/// Forwards connections to one address, until told otherwise.
pub struct Proxy {
    /// The URL to use in place of the target's.
    pub url: String,
    mode: watch::Sender<Mode>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Forwards to the host and port of `url`.
    pub async fn to(url: &str) -> Self {
        let target = url.trim_start_matches("http://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (mode, modes) = watch::channel(Mode::Pass);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(forward(socket, target.clone(), modes.clone()));
            }
        });
        Self { url, mode, _task: AbortOnDropHandle::new(task) }
    }

    /// Closes every connection, and each new one.
    pub fn cut(&self) {
        self.mode.send_replace(Mode::Cut);
    }

    /// Stops forwarding, and tells neither side. The connections of that time stay dead for good.
    pub fn drop_silently(&self) {
        self.mode.send_replace(Mode::Silent);
    }

    /// Goes on forwarding requests, and throws the replies away. The connections of that time are closed afterwards.
    pub fn lose_replies(&self) {
        self.mode.send_replace(Mode::LosingReplies);
    }

    /// Forwards new connections again.
    pub fn restore(&self) {
        self.mode.send_replace(Mode::Pass);
    }
}

async fn forward(mut near: TcpStream, target: String, mut modes: watch::Receiver<Mode>) {
    let Ok(mut far) = TcpStream::connect(target).await else { return };
    drop((near.set_nodelay(true), far.set_nodelay(true)));
    let fault = tokio::select! {
        biased;
        fault = modes.wait_for(|mode| *mode != Mode::Pass) => fault.map_or(Mode::Cut, |mode| *mode),
        _ = copy_bidirectional(&mut near, &mut far) => return,
    };
    if fault == Mode::Silent {
        drop(modes.wait_for(|mode| *mode == Mode::Cut).await);
    } else if fault == Mode::LosingReplies {
        let ((mut replies, mut onward), mut nowhere) = (far.split(), sink());
        tokio::select! {
            _ = copy(&mut near, &mut onward) => {}
            _ = copy(&mut replies, &mut nowhere) => {}
            _ = modes.wait_for(|mode| *mode != fault) => {}
        }
    }
}
