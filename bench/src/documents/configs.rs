//! The configs that rows write, and the operations on them in each protocol.

use anyhow::ensure;
use etcd_client::GetOptions;
use floodwall_proto::v1::{
    Document, DocumentKind, DocumentList, DocumentWritten, GetDocumentRequest, ListDocumentsRequest, PutDocumentRequest,
};
use http::Method;

use crate::cast::Protocol;
use crate::load::{Workload, occurrences, request, scattered};
use crate::peers::form;

const CONFIG: i32 = DocumentKind::Config as i32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Configs {
    /// Keeps them apart from the others on a server.
    pub(super) prefix: &'static str,
    pub(super) count: u64,
    pub(super) bytes: usize,
    /// Over 100 namespaces, and with names of 200 bytes.
    pub(super) are_scattered: bool,
}

/// Where a config is kept.
pub(super) struct Address {
    /// Empty for each server's default.
    namespace: String,
    pub(super) name: String,
}

impl Address {
    pub(super) fn rest(&self) -> String {
        let Self { namespace, name } = self;
        format!("/api/v1/configs/{name}{}{namespace}", if namespace.is_empty() { "" } else { "?namespace=" })
    }

    pub(super) fn nacos(&self) -> String {
        let Self { namespace, name } = self;
        format!("dataId={name}&group=g{}{namespace}", if namespace.is_empty() { "" } else { "&tenant=" })
    }

    /// In a store that has no namespaces.
    fn key(self) -> String {
        self.namespace + &self.name
    }
}

impl Configs {
    pub(super) const fn new(prefix: &'static str, count: u64, bytes: usize) -> Self {
        Self { prefix, count, bytes, are_scattered: false }
    }

    pub(super) fn address(self, n: u64) -> Address {
        let place = scattered(n, self.count);
        let (namespace, padding) = if self.are_scattered {
            (format!("team-{}", place % 100), "long-name-".repeat(19))
        } else {
            Default::default()
        };
        Address { namespace, name: format!("{}-{padding}{place}", self.prefix) }
    }

    /// Each value differs, since some servers skip a write that changes nothing.
    pub(super) fn write(self, protocol: Protocol, url: &str) -> Workload {
        self.write_holding(protocol, url, || fastrand::u64(..).to_string())
    }

    pub(super) fn write_holding(self, protocol: Protocol, url: &str, text: impl Fn() -> String + 'static) -> Workload {
        let value = move || {
            let text = text();
            "x".repeat(self.bytes - text.len()) + &text
        };
        let is_true = |reply: &[u8]| reply.trim_ascii() == b"true";
        match protocol {
            Protocol::Grpc => {
                let call = move |n| {
                    let Address { namespace, name } = self.address(n);
                    PutDocumentRequest { namespace, kind: CONFIG, name, body: value().into(), ..Default::default() }
                };
                Workload::grpc(url, "/floodwall.v1.Documents/Put", call, |reply: &DocumentWritten| reply.revision > 0)
            }
            Protocol::Consul => Workload::http(
                url,
                move |n| request(Method::PUT, &format!("/v1/kv/{}", self.address(n).key()), value()),
                is_true,
            ),
            Protocol::Nacos => {
                let body = move |n| format!("{}&content={}", self.address(n).nacos(), value());
                Workload::http(url, move |n| form(Method::POST, "/nacos/v1/cs/configs", body(n)), is_true)
            }
            Protocol::Etcd => Workload::etcd(url, async move |etcd, n| {
                Ok(etcd.kv_client().put(self.address(n).key(), value(), None).await.map(drop)?)
            }),
            _ => {
                let call = move |n| request(Method::PUT, &self.address(n).rest(), value());
                Workload::http(url, call, |reply| occurrences(reply, r#""revision""#) > 0)
            }
        }
    }

    pub(super) fn read(self, protocol: Protocol, url: &str) -> Workload {
        let is_right = move |value: &[u8]| value.len() == self.bytes && value.starts_with(b"xxxx");
        let http = |path: fn(Address) -> String| {
            Workload::http(url, move |n| request(Method::GET, &path(self.address(n)), ""), is_right)
        };
        match protocol {
            Protocol::Grpc => {
                let call = move |n| {
                    let Address { namespace, name } = self.address(n);
                    GetDocumentRequest { namespace, kind: CONFIG, name }
                };
                Workload::grpc(url, "/floodwall.v1.Documents/Get", call, move |reply: &Document| is_right(&reply.body))
            }
            Protocol::Consul => http(|address| format!("/v1/kv/{}?raw", address.key())),
            Protocol::Nacos => http(|address| format!("/nacos/v1/cs/configs?{}", address.nacos())),
            Protocol::Etcd => Workload::etcd(url, async move |etcd, n| {
                let reply = etcd.kv_client().get(self.address(n).key(), None).await?;
                ensure!(reply.kvs().first().is_some_and(|entry| is_right(entry.value())), "a wrong reply");
                Ok(())
            }),
            _ => http(|address| address.rest()),
        }
    }

    pub(super) fn list(self, protocol: Protocol, url: &str) -> Workload {
        let Self { prefix, count, .. } = self;
        let http = |path: String, marker| {
            Workload::http(
                url,
                move |_| request(Method::GET, &path, ""),
                move |reply| occurrences(reply, marker) == count,
            )
        };
        match protocol {
            Protocol::Grpc => {
                let call = move |_| ListDocumentsRequest { kind: CONFIG, prefix: prefix.into(), ..Default::default() };
                let is_right = move |reply: &DocumentList| reply.documents.len() as u64 == count;
                Workload::grpc(url, "/floodwall.v1.Documents/List", call, is_right)
            }
            Protocol::Consul => http(format!("/v1/kv/{prefix}?recurse"), r#""Key""#),
            Protocol::Etcd => Workload::etcd(url, async move |etcd, _| {
                let reply = etcd.kv_client().get(prefix, Some(GetOptions::new().with_prefix())).await?;
                ensure!(reply.kvs().len() as u64 == count, "a wrong reply");
                Ok(())
            }),
            _ => http(format!("/api/v1/configs?prefix={prefix}"), r#""name""#),
        }
    }

    /// The history of the first, which must have so many `versions`.
    pub(super) fn history(self, url: &str, versions: u64) -> Workload {
        let path = format!("{}/history", self.address(0).rest());
        let is_right = move |reply: &[u8]| occurrences(reply, r#""revision""#) == versions;
        Workload::http(url, move |_| request(Method::GET, &path, ""), is_right)
    }
}
