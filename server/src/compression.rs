//! Undoes the compression that producers apply to large bodies.

use std::io::Read;

use anyhow::{bail, ensure};

use crate::human::human_bytes;

pub(crate) fn is_compressed(sys_flag: i32) -> bool {
    sys_flag & 1 != 0
}

/// Bits 8 to 10 of `sys_flag` name the codec.
pub(crate) fn decompress(sys_flag: i32, body: &[u8], max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let decoder: Box<dyn Read> = match (sys_flag >> 8) & 7 {
        // RocketMQ's proxy stores a gRPC client's gzip under the bits of zlib.
        0 | 3 if body.starts_with(&[0x1f, 0x8b]) => {
            Box::new(flate2::bufread::MultiGzDecoder::new(body))
        }
        0 | 3 => Box::new(flate2::bufread::ZlibDecoder::new(body)),
        1 => Box::new(lz4_flex::frame::FrameDecoder::new(body)),
        2 => Box::new(ruzstd::decoding::StreamingDecoder::new(body)?),
        codec => bail!("codec {codec} is unknown"),
    };
    let mut plain = Vec::new();
    let length = decoder.take(max_bytes as u64 + 1).read_to_end(&mut plain)?;
    ensure!(
        length <= max_bytes,
        "it exceeds {}",
        human_bytes(max_bytes as u64)
    );
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    fn decompress(sys_flag: i32, body: &[u8]) -> anyhow::Result<Vec<u8>> {
        super::decompress(sys_flag, body, 64 << 20)
    }

    fn lz4(plain: &[u8]) -> Vec<u8> {
        let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn each_codec_is_read_and_garbage_is_an_error() {
        let plain = b"hello ".repeat(1000);
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        zlib.write_all(&plain).unwrap();
        let zlib = zlib.finish().unwrap();
        let zstd = compress_to_vec(&plain[..], CompressionLevel::Fastest);
        for (flag, body) in [
            (0x001, &zlib),
            (0x301, &zlib),
            (0x101, &lz4(&plain)),
            (0x201, &zstd),
        ] {
            assert_eq!(decompress(flag, body).unwrap(), plain);
            assert!(
                decompress(flag, &body[..body.len() / 2]).is_err(),
                "{flag:#x}"
            );
            assert!(decompress(flag, &plain).is_err(), "{flag:#x}");
        }
        assert!(decompress(0x701, &zlib).is_err());
    }

    #[test]
    fn a_body_that_swells_past_the_limit_is_refused() {
        // A zstd frame with a 128 KiB window, then blocks that each repeat one byte 128 Ki times.
        let mut bomb = vec![0x28, 0xB5, 0x2F, 0xFD, 0x00, 0x38];
        bomb.extend([0x02, 0x00, 0x10, b'x'].repeat(1024));
        assert!(
            decompress(0x201, &bomb)
                .unwrap_err()
                .to_string()
                .contains("64.0 MiB")
        );
    }
}
