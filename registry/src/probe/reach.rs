//! Where a probe may go. Any holder of a service token chooses its target, so it must not be a way to
//! reach what only the server's own machine can.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The metadata services of Alibaba, Azure and Oracle. Those of other clouds are link-local.
const METADATA_V4: [Ipv4Addr; 3] =
    [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];
/// The first 32 bits of the metadata addresses of AWS, Google and Oracle.
const METADATA_V6: [[u16; 2]; 3] = [[0xfd00, 0xec2], [0xfd20, 0xce], [0xfd00, 0xc1]];

/// Refuses link-local and metadata addresses, and those that are no one host, in any spelling.
pub fn permit_probe(ip: IpAddr) -> Result<(), &'static str> {
    let refused = match ip {
        IpAddr::V4(ip) => refuses_v4(ip),
        IpAddr::V6(ip) => refuses_v6(ip),
    };
    if refused {
        Err("a health check cannot go to a link-local, metadata, multicast or unspecified address")
    } else {
        Ok(())
    }
}

fn refuses_v4(ip: Ipv4Addr) -> bool {
    ip.is_link_local() || ip.is_multicast() || ip.is_broadcast() || ip.octets()[0] == 0 || METADATA_V4.contains(&ip)
}

fn refuses_v6(ip: Ipv6Addr) -> bool {
    let v4 = |high: u16, low: u16| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
    match ip.segments() {
        _ if ip.is_loopback() => false,
        // An IPv4 address inside: compatible, mapped, NAT64 or 6to4.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0x64, 0xff9b, .., high, low] | [0x2002, high, low, ..] => {
            refuses_v4(v4(high, low))
        }
        [first, second, ..] => {
            ip.is_unicast_link_local() || ip.is_multicast() || METADATA_V6.contains(&[first, second])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_and_metadata_addresses_are_refused_in_any_spelling() {
        let refused = "169.254.169.254 169.254.0.1 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 224.0.0.1 \
                       255.255.255.255 :: fe80::1 ff02::1 fd00:ec2::254 fd20:ce::254 ::ffff:169.254.169.254 \
                       ::169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1";
        for ip in refused.split(' ') {
            assert!(permit_probe(ip.parse().unwrap()).is_err(), "{ip}");
        }
    }

    #[test]
    fn ordinary_addresses_are_permitted() {
        for ip in "127.0.0.1 10.0.0.7 100.100.100.201 192.0.2.1 ::1 fd12::1 2001:db8::1 ::ffff:10.0.0.7".split(' ') {
            assert_eq!(permit_probe(ip.parse().unwrap()), Ok(()), "{ip}");
        }
    }
}
