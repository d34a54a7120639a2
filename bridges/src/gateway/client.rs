//! Turns what a gateway knows of its client into a key and a caller's name.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use floodwall_model::Name;
use http::HeaderMap;
use xxhash_rust::xxh3::xxh3_128;

/// The key of all who have none. A call with no key at all would not be limited.
pub(super) const NO_KEY: &str = "-";

/// The client's address, by `X-Forwarded-For`. The gateway writes the last entry, and each of the `proxies` in
/// front of it one more. What lies further left is the client's own word, and is never read.
pub(super) fn forwarded_address(headers: &HeaderMap, proxies: usize) -> Option<IpAddr> {
    let lines = headers.get_all("x-forwarded-for").into_iter().rev();
    let entries = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    address(str::from_utf8(entries.take(proxies.saturating_add(1)).last()?).ok()?.trim())
}

/// An address, with or without the port that some load balancers add.
pub(super) fn address(text: &str) -> Option<IpAddr> {
    let ip = text.parse().or_else(|_| text.parse().map(|with_port: SocketAddr| with_port.ip()));
    ip.ok().map(|ip: IpAddr| ip.to_canonical())
}

/// An IPv6 client can choose any address in its /64, so all of those are one key.
pub(super) fn address_key(ip: IpAddr) -> String {
    match ip {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("{}/64", Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64)),
    }
}

/// A header's value as a name. One that is sent twice has none, since the service may read either.
pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<Cow<'a, str>> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|value| !value.is_empty() && values.next().is_none()).map(|value| as_name(value.as_bytes()))
}

/// The text itself if a rule could name it, and otherwise its hash.
pub(super) fn as_name(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if Name::new(text).is_ok() => text.into(),
        _ => format!("#{:032x}", xxh3_128(bytes)).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: &'static str, lines: &[&[u8]]) -> HeaderMap {
        let name = http::HeaderName::from_static(name);
        lines.iter().map(|line| (name.clone(), http::HeaderValue::from_bytes(line).unwrap())).collect()
    }

    #[test]
    fn only_entries_that_trusted_proxies_wrote_are_read() {
        let forwarded = headers("x-forwarded-for", &[b"\xff, 192.0.2.1", b"192.0.2.2:4000 , ::ffff:192.0.2.3"]);
        let seen = |proxies| forwarded_address(&forwarded, proxies).map(|ip| ip.to_string());
        assert_eq!([seen(0), seen(1), seen(2)].map(Option::unwrap), ["192.0.2.3", "192.0.2.2", "192.0.2.1"]);
        assert_eq!([seen(3), seen(usize::MAX)], [None, None]);
    }

    #[test]
    fn a_fuzzed_header_gives_a_valid_name_and_key() {
        floodwall_harness::fuzz(3000, &["192.0.2.1, 192.0.2.2:4000", "::ffff:192.0.2.3,[2001:db8::7]:443"], |line| {
            assert!(Name::new(&as_name(line)).is_ok());
            let sent = http::HeaderValue::from_bytes(line).ok().map(|_| headers("x-forwarded-for", &[line]));
            let key = sent.and_then(|sent| forwarded_address(&sent, 1)).map(address_key);
            key.inspect(|key| assert!(Name::new(key).is_ok())).is_some()
        });
    }

    #[test]
    fn an_ipv6_network_is_one_key() {
        let key = |text| address_key(address(text).unwrap());
        assert_eq!([key("2001:db8:0:1::7"), key("[2001:db8:0:1:ffff::8]:443")], ["2001:db8:0:1::/64"; 2]);
    }

    #[test]
    fn any_header_gives_a_valid_name_unless_it_is_ambiguous() {
        for odd in [&b"\xff"[..], b"a\tb", b"..", &[b'k'; 5000]] {
            assert!(Name::new(&header(&headers("k", &[odd]), "k").unwrap()).is_ok());
        }
        assert_eq!(header(&headers("k", &[b"a"]), "K").as_deref(), Some("a"));
        assert_eq!(header(&headers("k", &[b"a", b"b"]), "k"), None);
    }
}
