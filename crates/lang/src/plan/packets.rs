//! The built-in stream `packets`, and addresses as numbers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use p4cep_ir::wire::hash_of_name;

use super::{Column, Int, Number, Type};

pub const NAME: &str = "packets";
pub const TIME: usize = 0;
pub const CLIENT: usize = 1;
pub const SERVER: usize = 2;
pub const SRC_PORT: usize = 3;
pub const DST_PORT: usize = 4;
/// The number of fields in a pattern's rows.
pub const FIELDS: usize = 5;
/// How many of a client's segments a repeat is looked for in.
pub const REPEAT_HISTORY: usize = 4;
pub const DEFAULT_IDLE_TIMEOUT: u64 = 30 * 60 * super::NANOS_PER_SECOND;
/// The summary counts stamps that are this far behind the clock.
pub const FAR_BEHIND: u64 = 60 * super::NANOS_PER_SECOND;

/// The family of a host name from a log, which travels as its 128-bit hash.
pub const NAMED: u8 = 0xff;

pub fn columns() -> Vec<Column> {
    let port = Type::Number(Number::of_bits(16, false));
    let types = [Type::Number(Number::timestamp()), Type::Address, Type::Address, port, port];
    ["time", "client", "server", "src_port", "dst_port"]
        .into_iter()
        .zip(types)
        .map(|(name, ty)| Column::new(name, ty))
        .collect()
}

pub fn address(family: u8, bits: u128) -> Int {
    Int::from_words(family.into(), bits as i128)
}

pub fn ip_address(ip: IpAddr) -> Int {
    match ip {
        IpAddr::V4(ip) => address(4, ip.to_bits().into()),
        IpAddr::V6(ip) => address(6, ip.to_bits()),
    }
}

/// None for a host name.
pub fn as_ip(family: u8, bits: u128) -> Option<IpAddr> {
    match family {
        4 => Some(Ipv4Addr::from_bits(bits as u32).into()),
        6 => Some(Ipv6Addr::from_bits(bits).into()),
        _ => None,
    }
}

/// An address, or else a host name.
pub fn host(text: &str) -> Int {
    text.parse().map_or_else(|_| address(NAMED, hash_of_name(text.as_bytes())), ip_address)
}
