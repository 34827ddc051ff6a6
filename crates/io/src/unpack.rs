//! Compressed input, told by its first bytes. Each format may hold several streams, as `cat` joins them.

use std::io::{self, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

pub(crate) type Bytes = Box<dyn Read + Send>;
type Decoder = fn(Bytes) -> io::Result<Bytes>;

/// A `?` stands for any byte. The second zstd magic is that of a skippable frame, which `pzstd` writes first.
const FORMATS: [(&[u8], Decoder); 6] = [
    (b"\x1f\x8b", |packed| Ok(Box::new(flate2::read::MultiGzDecoder::new(packed)))),
    (b"\x28\xb5\x2f\xfd", zstd),
    (b"?\x2a\x4d\x18", zstd),
    (b"\xfd7zXZ\0", |packed| Ok(Box::new(lzma_rust2::XzReader::new(BufReader::new(packed), true)))),
    (b"BZh?1AY&SY", bzip2),
    (b"BZh?\x17\x72\x45\x38\x50\x90", bzip2),
];
pub(crate) const MAGIC_BYTES: usize = 10;

fn zstd(packed: Bytes) -> io::Result<Bytes> {
    Ok(Box::new(zstd::Decoder::new(packed)?))
}

fn bzip2(packed: Bytes) -> io::Result<Bytes> {
    Ok(Box::new(bzip2::read::MultiBzDecoder::new(packed)))
}

fn agrees(magic: &[u8], start: &[u8]) -> bool {
    magic.iter().zip(start).all(|(wanted, byte)| wanted == byte || *wanted == b'?')
}

fn decoder(start: &[u8]) -> Option<Decoder> {
    FORMATS.iter().find(|(magic, _)| start.len() >= magic.len() && agrees(magic, start)).map(|&(_, decoder)| decoder)
}

pub(crate) fn is_packed(start: &[u8]) -> bool {
    decoder(start).is_some()
}

/// Unpacks the bytes, and decodes text that starts with a byte-order mark. `ahead` wraps the unpacking, if any.
pub(crate) fn unpacked(mut reader: Bytes, ahead: fn(Bytes) -> Bytes) -> io::Result<Bytes> {
    // A pipe may hold one short line and no more, so only as much is read as could still be a magic.
    let mut start = Vec::new();
    while FORMATS.iter().any(|(magic, _)| start.len() < magic.len() && agrees(magic, &start))
        && reader.by_ref().take(1).read_to_end(&mut start)? > 0
    {}
    let (decoder, whole) = (decoder(&start), Box::new(Cursor::new(start).chain(reader)));
    let plain = match decoder {
        Some(decoder) => ahead(decoder(whole)?),
        None => whole,
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line `one`, as gzip, zstd, xz and bzip2 pack it.
    const PACKED: [&str; 4] = [
        "1f8b0800000000000203cbcf4be502009fa817f804000000",
        "28b52ffd04582100006f6e650adf166809",
        "fd377a585a000004e6d6b4460200210116000000742fe5a30100036f6e650a00f55cbb561fc6fd8600011c046f2c9cc11fb6f37d010000000004595a",
        "425a68393141592653597813c082000001c10000100201a000219a68334d0cbc5dc914e14241e04f0208",
    ];

    fn read(hex: &str) -> io::Result<String> {
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        io::read_to_string(unpacked(Box::new(Cursor::new(Vec::from_iter(bytes))), |bytes| bytes)?)
    }

    #[test]
    fn every_stream_of_a_file_is_read_and_a_cut_one_is_an_error() {
        for packed in PACKED {
            assert_eq!(read(&packed.repeat(3)).unwrap(), "one\none\none\n");
            assert!(read(&packed.repeat(2)[..2 * packed.len() - 6]).is_err(), "{packed}");
        }
        assert_eq!(read(&format!("502a4d180100000000{}", PACKED[1])).unwrap(), "one\n");
        assert_eq!(read("425a68392c310a").unwrap(), "BZh9,1\n");
    }
}
