//! Finds the client among the fields before the time.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::Host;

/// The first field and what follows it.
#[inline]
pub fn leading(text: &[u8]) -> Option<(Host<'_>, &[u8])> {
    if let Some((address, length)) = text.first_chunk().and_then(leading_ipv4) {
        return Some((Host::V4(address), &text[length..]));
    }
    let (field, rest) = text.split_at(memchr::memchr(b' ', text)?);
    Some((parse(field)?, rest))
}

/// A dotted quad before a space. Octets vary in length at random, so no branch depends on their lengths.
#[inline]
fn leading_ipv4(text: &[u8; 16]) -> Option<(Ipv4Addr, usize)> {
    let (mut address, mut at, mut valid) = (0, 0, true);
    for separator in *b"... " {
        let word = u32::from_le_bytes(*text[at..].first_chunk()?);
        let digits = word ^ 0x3030_3030;
        let others = (digits.wrapping_add(0x7676_7676) | digits) & 0x8080_8080;
        let length = (others | 1 << 31).trailing_zeros() / 8;
        let [hundreds, tens, ones, after] = (digits << (24 - 8 * length)).to_le_bytes();
        let octet = u32::from(hundreds) * 100 + u32::from(tens) * 10 + u32::from(ones);
        valid &= (length > 0) & (octet < 256) & (after == separator ^ 0x30);
        address = address << 8 | octet;
        at += length as usize + 1;
    }
    valid.then_some((Ipv4Addr::from_bits(address), at - 1))
}

/// An address, perhaps with a port, or else a name.
fn parse(field: &[u8]) -> Option<Host<'_>> {
    // Blanks, or a leading quote or comment sign, mean that this is not one plain field.
    if *field.first()? <= b'#' || field.iter().fold(false, |found, &byte| found | (byte <= b' ')) {
        return None;
    }
    if !field[field.len() - 1].is_ascii_digit() && memchr::memchr(b':', field).is_none() {
        return Some(Host::Name(field));
    }
    let address = str::from_utf8(field).ok().and_then(|text| {
        let bare = text.trim_start_matches('[').trim_end_matches(']');
        bare.parse().ok().or_else(|| text.parse().ok().map(|socket: SocketAddr| socket.ip()))
    });
    Some(match address {
        Some(IpAddr::V4(address)) => Host::V4(address),
        Some(IpAddr::V6(address)) => Host::V6(address),
        None => Host::Name(field),
    })
}

/// The client of `[vhost[:port]] host[, proxy...] ident user`, where the user may hold spaces.
pub fn among(text: &[u8]) -> Option<Host<'_>> {
    let mut leading = text.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    let first = leading.next()?;
    if let Some(forwarded) = first.strip_suffix(b",") {
        return parse(forwarded);
    }
    let (Some(second), Some(third), Some(_)) = (leading.next(), leading.next(), leading.next()) else {
        return parse(first);
    };
    let second = second.strip_suffix(b",").unwrap_or(second);
    let is_address = |field| matches!(parse(field), Some(Host::V4(_) | Host::V6(_)));
    let has_port = first.rsplit(|&byte| byte == b':').next().is_some_and(|port| port.iter().all(u8::is_ascii_digit))
        && first.contains(&b':');
    if second == b"-" {
        parse(first)
    } else if is_address(second) || third == b"-" || has_port && !is_address(first) {
        parse(second)
    } else {
        parse(first).filter(|_| is_address(first))
    }
}
