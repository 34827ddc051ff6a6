//! Numbers as text. Pieces are appended at a fixed length and then cut back, which costs far less than a call to copy.

const ZEROS: u64 = u64::from_le_bytes(*b"00000000");
const EIGHT_DIGITS: u64 = 100_000_000;
const POWERS: [u64; 10] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, EIGHT_DIGITS, 1_000_000_000];

#[inline(always)]
pub(super) fn append<const ROOM: usize>(bytes: &[u8; ROOM], length: usize, out: &mut Vec<u8>) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

/// A digit in each byte, the first in the lowest.
#[inline(always)]
fn spread(value: u64) -> u64 {
    let fours = (value / 10_000) | ((value % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - 10 * tens) << 8)
}

#[inline(always)]
pub(super) fn write_whole(value: u64, out: &mut Vec<u8>) {
    if value >= EIGHT_DIGITS {
        return out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
    let digits = spread(value);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    append(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize, out);
}

/// The point and the places after it, without trailing zeros.
#[inline(always)]
pub(super) fn write_billionths(billionths: u64, out: &mut Vec<u8>) {
    let (digits, last) = (spread(billionths / 10), billionths % 10);
    let text = u128::from(b'.') | u128::from(digits | ZEROS) << 8 | u128::from(b'0' + last as u8) << 72;
    let places = if last > 0 { 9 } else { 8 - digits.leading_zeros() as usize / 8 };
    append(&text.to_le_bytes(), places + usize::from(places > 0), out);
}

#[inline(always)]
pub(super) fn write_decimal(value: i128, scale: u8, out: &mut Vec<u8>) {
    if value < 0 {
        out.push(b'-');
    }
    match (u64::try_from(value.unsigned_abs()), usize::from(scale)) {
        (Ok(small), 0) => write_whole(small, out),
        (Ok(small), scale @ ..=9) => {
            write_whole(small / POWERS[scale], out);
            write_billionths(small % POWERS[scale] * POWERS[9 - scale], out);
        }
        (_, scale) => write_long(value.unsigned_abs(), scale, out),
    }
}

fn write_long(value: u128, scale: usize, out: &mut Vec<u8>) {
    let mut capacity = itoa::Buffer::new();
    let digits = capacity.format(value);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole.as_bytes() });
    if let Some(last) = fraction.bytes().rposition(|digit| digit != b'0') {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(&fraction.as_bytes()[..=last]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_read_as_long_ones_do() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let (value, scale) = ((rng.u64(..) >> rng.u32(..64)) / 10 * [1, 10][rng.usize(..2)], rng.u8(..12));
            let (mut short, mut long) = (Vec::new(), Vec::new());
            write_decimal(value.into(), scale, &mut short);
            write_long(value.into(), scale.into(), &mut long);
            assert_eq!(short, long, "{value} at {scale}");
        }
    }
}
