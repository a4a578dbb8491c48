//! Which addresses the server may be made to reach, and for whom.

use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Who may reach an address that no `--allow-target` lists. Each has what the address is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Class {
    Anyone,
    Operator(&'static str),
    Nobody(&'static str),
}

/// After the IANA's registry of special-purpose addresses.
fn class_of_v4(address: Ipv4Addr) -> Class {
    match address.octets() {
        [169, 254, ..] => Class::Nobody("link-local"),
        [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => {
            Class::Nobody("cloud metadata")
        }
        // Dialling the first of these reaches this machine.
        [0 | 127, ..] => Class::Operator("loopback"),
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => {
            Class::Operator("private")
        }
        [192, 0, 0 | 2, _]
        | [192, 88, 99, _]
        | [198, 18 | 19, ..]
        | [198, 51, 100, _]
        | [203, 0, 113, _]
        | [224..=255, ..] => Class::Operator("reserved"),
        _ => Class::Anyone,
    }
}

fn class_of_v6(address: Ipv6Addr) -> Class {
    match address.segments() {
        [0xfe80..=0xfebf, ..] => Class::Nobody("link-local"),
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] => {
            Class::Nobody("cloud metadata")
        }
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Class::Operator("loopback"),
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] => Class::Operator("private"),
        [0x2001, 0..=0x1ff | 0xdb8, ..] | [0x3fff, 0..=0xfff, ..] => Class::Operator("reserved"),
        [0x2000..=0x3fff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => Class::Anyone,
        _ => Class::Operator("reserved"),
    }
}

/// The IPv4 addresses that a tunnel or a translator would take an IPv6 address to.
fn inside(address: Ipv6Addr) -> Vec<Ipv4Addr> {
    let v4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low));
    let mut all = match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => vec![],
        // IPv4-compatible, SIIT and NAT64.
        [0, 0, 0, 0, 0 | 0xffff, 0, high, low] | [0x64, 0xff9b, 0 | 1, _, _, _, high, low] => {
            vec![v4(high, low)]
        }
        // 6to4, and Teredo with its server and its client.
        [0x2002, high, low, ..] => vec![v4(high, low)],
        [0x2001, 0, a, b, _, _, c, d] => vec![v4(a, b), v4(!c, !d)],
        _ => vec![],
    };
    // ISATAP, under any prefix.
    if let [.., 0 | 0x200, 0x5efe, high, low] = address.segments() {
        all.push(v4(high, low));
    }
    all
}

/// The networks that anybody may reach, beside the public ones.
#[derive(Debug, Clone, Default)]
pub struct Allowed(Vec<IpNet>);

impl Allowed {
    /// Adds a network in CIDR notation, or one address.
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        let one = || text.parse::<IpAddr>().map(|address| address.to_canonical().into());
        let network = text.parse().or_else(|_| one());
        self.0.push(network.map_err(|_| {
            format!("{text:?} is no network; write one such as 10.1.0.0/16, or one address")
        })?);
        Ok(())
    }

    /// The fault goes on from what has the address. `is_trusted` is for the operator.
    pub(super) fn check(&self, address: IpAddr, is_trusted: bool) -> Result<(), String> {
        let address = address.to_canonical();
        let class = match address {
            _ if self.0.iter().any(|network| network.contains(&address)) => return Ok(()),
            IpAddr::V4(address) => class_of_v4(address),
            IpAddr::V6(address) => {
                inside(address).into_iter().try_for_each(|it| self.check(it.into(), is_trusted))?;
                class_of_v6(address)
            }
        };
        let (kind, who) = match class {
            Class::Operator(kind) if !is_trusted => (kind, "only the operator may reach"),
            Class::Nobody(kind) => (kind, "nobody may reach"),
            _ => return Ok(()),
        };
        Err(format!("is a {kind} address, which {who} unless the server's --allow-target lists it"))
    }
}
