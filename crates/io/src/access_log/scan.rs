//! Searches as bit masks, bit 0 for the first byte. Fields are so short that a call to memchr, or a mispredicted
//! loop over their bytes, would cost more than the search.

use wide::u8x16;

#[inline(always)]
pub(super) fn equal(bytes: &[u8; 16], wanted: u8) -> u32 {
    u8x16::from_array(*bytes).simd_eq(u8x16::splat(wanted)).to_bitmask()
}

#[inline(always)]
pub(super) fn digits(bytes: &[u8; 16]) -> u32 {
    let values = u8x16::from_array(*bytes) - u8x16::splat(b'0');
    values.min(u8x16::splat(9)).simd_eq(values).to_bitmask()
}

#[inline(always)]
pub(super) fn common_start(a: &[u8; 48], b: &[u8; 48]) -> usize {
    let pairs = a.as_chunks().0.iter().zip(b.as_chunks().0).enumerate();
    let same = |(a, b): (&[u8; 16], &[u8; 16])| u8x16::from_array(*a).simd_eq(u8x16::from_array(*b)).to_bitmask();
    pairs.fold(0, |all, (index, pair)| all | u64::from(same(pair)) << (16 * index)).trailing_ones() as usize
}

/// The place of the first byte up to a space.
#[inline(always)]
pub(super) fn blank(text: &[u8]) -> Option<usize> {
    first::<32>(text, |bytes| bytes.min(u8x16::splat(b' ')).simd_eq(bytes))
}

#[inline(always)]
pub(super) fn quote(text: &[u8]) -> Option<usize> {
    first::<64>(text, |bytes| bytes.simd_eq(u8x16::splat(b'"')))
}

#[inline(always)]
pub(super) fn line_feed(text: &[u8]) -> Option<usize> {
    first::<64>(text, |bytes| bytes.simd_eq(u8x16::splat(b'\n')))
}

/// None if the byte is not in a whole block.
#[inline(always)]
fn first<const BLOCK: usize>(text: &[u8], test: impl Fn(u8x16) -> u8x16) -> Option<usize> {
    let mut start = 0;
    for block in text.as_chunks::<BLOCK>().0 {
        let mut found = 0;
        for (index, bytes) in block.as_chunks().0.iter().enumerate() {
            found |= u64::from(test(u8x16::from_array(*bytes)).to_bitmask()) << (16 * index);
        }
        if found != 0 {
            return Some(start + found.trailing_zeros() as usize);
        }
        start += block.len();
    }
    None
}
