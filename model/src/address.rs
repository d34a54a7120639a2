//! Where an instance listens.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize};

use crate::Problem;

/// The longest name that DNS allows.
const MAX_HOST_BYTES: usize = 253;

/// `HOST:PORT`, where the host is a DNS name, an IPv4 address, or an IPv6 address in brackets.
/// It can stand as the authority of a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String, example = "10.0.0.7:8080"))]
#[serde(transparent)]
pub struct Address(CompactString);

fn split(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let port = port.parse().ok().filter(|number| *number != 0 && !port.starts_with('+'))?;
    if let Some(ip) = host.strip_prefix('[') {
        return ip.strip_suffix(']').filter(|ip| ip.parse::<Ipv6Addr>().is_ok()).map(|ip| (ip, port));
    }
    let plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    (plain && (1..=MAX_HOST_BYTES).contains(&host.len())).then_some((host, port))
}

fn check(text: &str) -> Result<(), String> {
    split(text).map(drop).ok_or_else(|| {
        format!(
            "\"{:.80}\" is not HOST:PORT, such as 10.0.0.7:8080, shop.internal:80 or [::1]:80",
            text.escape_debug().to_string()
        )
    })
}

impl Address {
    /// Checks `text`.
    pub fn new(text: &str) -> Result<Self, Problem> {
        check(text).map_err(|reason| Problem::invalid("address", reason))?;
        Ok(Self(text.into()))
    }

    /// The host, without brackets, and the port.
    pub fn host_and_port(&self) -> (&str, u16) {
        split(&self.0).expect("it was checked when it was made")
    }

    /// The address as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::new(text)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = CompactString::deserialize(input)?;
        check(&text).map_err(serde::de::Error::custom)?;
        Ok(Self(text))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port() {
        for (text, host) in
            [("10.0.0.7:80", "10.0.0.7"), ("shop_1.internal:80", "shop_1.internal"), ("[::1]:80", "::1")]
        {
            assert_eq!(Address::new(text).unwrap().host_and_port(), (host, 80));
        }
    }

    #[test]
    fn what_would_change_the_meaning_of_a_url_is_no_address() {
        for text in
            ["", "a", ":80", "a:", "a:0", "a:+1", "a:65536", "::1:80", "[a]:80", "http://a:80", "u@a:80", "a/b:80"]
        {
            assert_eq!(Address::new(text).unwrap_err().field.as_deref(), Some("address"), "{text}");
        }
    }
}
