//! Reads a host as an address, or else a name.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use wide::{i16x8, u32x4};

use super::{Host, scan};

/// A dotted quad and its length. Octets vary in length at random, so no branch depends on their lengths.
#[inline(always)]
pub(super) fn leading_ipv4(text: &[u8; 20]) -> Option<(u32, usize)> {
    let mut separators = !scan::digits(text.first_chunk()?);
    let [first, second, third, end] = [(); 4].map(|()| {
        let at = separators.trailing_zeros();
        separators &= separators - 1;
        at
    });
    let within = (1u32 << end) - 1;
    let digits = scan::digits(text.first_chunk()?) & within;
    let dots = scan::equal(text.first_chunk()?, b'.') & within;
    // Each of the four separators follows a digit, and no four digits stand together.
    let well_formed = (digits | dots == within)
        & ((dots | 1 << end) & !(digits << 1) == 0)
        & (digits & digits >> 1 & digits >> 2 & digits >> 3 == 0);
    if !well_formed {
        return None;
    }
    // Each octet's digits move to the top bytes of a lane.
    let lane = |start: u32, end: u32| {
        let word = text[start as usize % 16..].first_chunk().map_or(0, |word| u32::from_le_bytes(*word));
        word.wrapping_shl(start.wrapping_sub(end).wrapping_mul(8))
    };
    let lanes =
        u32x4::from_array([lane(0, first), lane(first + 1, second), lane(second + 1, third), lane(third + 1, end)]);
    // One multiply-add weighs the hundreds and the ones, another the tens.
    let digit = |shift: u32| -> i16x8 { wide::bytemuck::cast(lanes >> shift & u32x4::splat(0x000f_000f)) };
    let weights = |low: u32, high: u32| -> i16x8 { wide::bytemuck::cast(u32x4::splat(high << 16 | low)) };
    let octets = digit(8).dot(weights(100, 1)) + digit(0).dot(weights(0, 10));
    let [a, b, c, d] = octets.to_array().map(|octet| octet as u32);
    (a | b | c | d < 256).then_some((a << 24 | b << 16 | c << 8 | d, end as usize))
}

/// An address, perhaps with a port, or else a name. In a proxy's list the client comes first.
pub(super) fn parse(field: &[u8]) -> Host<'_> {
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
