//! The paths between etcd's members, each through a proxy, so that a member can be cut off from the others.
//!
//! All peers reach a member at one URL. Their first request names their own, and by that it is given its proxy.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::Proxy;

/// It forwards until it is dropped.
pub struct PeerLinks {
    /// What each member advertises.
    pub(crate) urls: Vec<String>,
    /// By target, then by sender.
    proxies: Vec<Vec<Proxy>>,
    _tasks: JoinSet<()>,
}

impl PeerLinks {
    /// For members that listen at `targets`.
    pub(crate) async fn between(targets: &[String]) -> Self {
        let (mut listeners, mut proxies, mut tasks) = (Vec::new(), Vec::new(), JoinSet::new());
        for target in targets {
            listeners.push(TcpListener::bind("127.0.0.1:0").await.unwrap());
            let mut by_sender = Vec::new();
            for _ in targets {
                by_sender.push(Proxy::to(target).await);
            }
            proxies.push(by_sender);
        }
        let urls: Vec<_> = listeners.iter().map(|it| format!("http://{}", it.local_addr().unwrap())).collect();
        for (listener, by_sender) in listeners.into_iter().zip(&proxies) {
            let routes: Vec<_> = urls.iter().cloned().zip(by_sender.iter().map(|proxy| proxy.url.clone())).collect();
            tasks.spawn(async move {
                let mut connections = JoinSet::new();
                while let Ok((socket, _)) = listener.accept().await {
                    connections.spawn(route(socket, routes.clone()));
                }
            });
        }
        Self { urls, proxies, _tasks: tasks }
    }

    /// Closes every path to and from `member`. Its clients still reach it.
    pub fn cut_off(&self, member: usize) {
        let from_it = self.proxies.iter().map(|by_sender| &by_sender[member]);
        self.proxies[member].iter().chain(from_it).for_each(Proxy::cut);
    }

    /// Opens all paths again.
    pub fn restore(&self) {
        self.proxies.iter().flatten().for_each(Proxy::restore);
    }
}

async fn route(socket: TcpStream, routes: Vec<(String, String)>) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut near, mut head) = (BufReader::new(socket), String::new());
    while !head.ends_with("\r\n\r\n") && near.read_line(&mut head).await? > 0 {}
    let (_, proxy) = routes.iter().find(|(sender, _)| head.contains(&format!("{sender}\r\n"))).unwrap_or(&routes[0]);
    let mut far = TcpStream::connect(proxy.trim_start_matches("http://")).await?;
    far.set_nodelay(true)?;
    far.write_all(head.as_bytes()).await?;
    copy_bidirectional(&mut near, &mut far).await.map(drop)
}
