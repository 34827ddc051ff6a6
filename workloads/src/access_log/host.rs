//! Finds the client among the fields before the time.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use super::{Host, scan};

/// A dotted quad and its length. Octets vary in length at random, so no branch depends on their lengths.
#[inline(always)]
pub fn leading_ipv4(text: &[u8; 20]) -> Option<(u32, usize)> {
    let mut separators = !scan::digits(text.first_chunk()?);
    let dots = scan::equal(text.first_chunk()?, b'.');
    let (mut address, mut start, mut faults) = (0, 0, 0);
    for index in 0..4 {
        let end = separators.trailing_zeros();
        separators &= separators - 1;
        let length = end - start;
        // The digits move to the top bytes, where one multiplication weighs and adds them.
        let word = u32::from_le_bytes(*text[start as usize % 16..].first_chunk()?);
        let digits = u64::from(word.wrapping_shl(length.wrapping_neg().wrapping_mul(8)) & 0x0f0f_0f00);
        let octet = ((digits >> 8 & 0xff) * 100 + (((digits >> 16) * 0x0a01) >> 8 & 0xff)) as u32;
        faults |= octet >> 8 | u32::from(length.wrapping_sub(1) > 2) | (dots >> end & 1) ^ u32::from(index < 3);
        address = address << 8 | octet;
        start = end + 1;
    }
    (faults == 0).then_some((address, start as usize - 1))
}

/// An address, perhaps with a port, or else a name. In a proxy's list the client comes first.
pub fn parse(field: &[u8]) -> Host<'_> {
    if let Some(address) = plain_ipv6(field) {
        return Host::V6(address);
    }
    if let Some(comma) = memchr::memchr(b',', field) {
        return parse(&field[..comma]);
    }
    if !field.last().is_some_and(|&last| last.is_ascii_digit() || last == b']') {
        return Host::Name(field);
    }
    let address = str::from_utf8(field).ok().and_then(|text| {
        let bare = text.trim_start_matches('[').trim_end_matches(']');
        bare.parse().ok().or_else(|| text.parse().ok().map(|socket: SocketAddr| socket.ip()))
    });
    match address {
        Some(IpAddr::V4(address)) => Host::V4(address),
        Some(IpAddr::V6(address)) => Host::V6(address),
        None => padded_ipv4(field).unwrap_or(Host::Name(field)),
    }
}

/// The standard parser refuses the leading zeros that [`leading_ipv4`] takes, and a host must read alike on both paths.
fn padded_ipv4(field: &[u8]) -> Option<Host<'static>> {
    let mut padded = [b' '; 20];
    padded.get_mut(..field.len())?.copy_from_slice(field);
    let (address, length) = leading_ipv4(&padded)?;
    (length == field.len()).then_some(Host::V4(address.into()))
}

/// Groups of hex digits with at most one `::`. The standard parser takes longer over this than a whole line may.
fn plain_ipv6(field: &[u8]) -> Option<Ipv6Addr> {
    let (mut groups, mut count, mut gap) = ([0u16; 8], 0, None);
    let mut rest = field;
    while !rest.is_empty() {
        if let [b':', b':', after @ ..] = rest {
            if gap.replace(count).is_some() {
                return None;
            }
            rest = after;
            if rest.is_empty() {
                break;
            }
        } else if count > 0 {
            rest = rest.strip_prefix(b":")?;
        }
        let (group, mut length) = (groups.get_mut(count)?, 0);
        while let Some(&byte) = rest.get(length).filter(|byte| length < 4 && HEX_DIGITS[usize::from(**byte)] < 16) {
            *group = *group << 4 | u16::from(HEX_DIGITS[usize::from(byte)]);
            length += 1;
        }
        rest = rest.get(length..).filter(|_| length > 0)?;
        count += 1;
    }
    match gap {
        Some(gap) if count < 8 => groups[gap..].rotate_right(8 - count),
        None if count == 8 => {}
        _ => return None,
    }
    Some(groups.into())
}

/// Each byte's value as a hex digit, or 16.
const HEX_DIGITS: [u8; 256] = {
    let mut values = [16; 256];
    let mut byte = 0;
    while byte < values.len() {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

/// The client of `[vhost[:port]] host[, proxy...] ident user`, where the user may hold spaces.
pub fn among(text: &[u8]) -> Option<Host<'_>> {
    // Zero bytes count as blanks: a log that was truncated under its writer starts with them.
    let mut leading = text.split(|&byte| byte == 0 || byte.is_ascii_whitespace()).filter(|field| !field.is_empty());
    let first = leading.next().filter(|field| !field.iter().any(u8::is_ascii_control))?;
    if first.ends_with(b",") {
        return Some(parse(first));
    }
    let (Some(second), Some(third), Some(_)) = (leading.next(), leading.next(), leading.next()) else {
        return Some(parse(first));
    };
    let is_address = |field| matches!(parse(field), Host::V4(_) | Host::V6(_));
    let has_port = first.rsplit(|&byte| byte == b':').next().is_some_and(|port| port.iter().all(u8::is_ascii_digit))
        && first.contains(&b':');
    if second == b"-" {
        // A user name that ends in a lone dash is the start of another entry, written after a cut one.
        (!text.ends_with(b" - ")).then(|| parse(first))
    } else if is_address(second) || third == b"-" || has_port && !is_address(first) {
        Some(parse(second))
    } else {
        is_address(first).then(|| parse(first))
    }
}
