//! Certificates in zlib (RFC 8879), whose decoder is small enough for a phone.

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};
use rustls::CertificateCompressionAlgorithm;
use rustls::compress::{
    CertCompressor, CertDecompressor, CompressionFailed, CompressionLevel, DecompressionFailed,
};

/// Compresses a server's certificates, and expands them for a client. rustls refuses any that claim
/// to expand past 64 KiB.
#[derive(Debug)]
pub struct Zlib;

impl CertCompressor for Zlib {
    fn compress(&self, input: Vec<u8>, _: CompressionLevel) -> Result<Vec<u8>, CompressionFailed> {
        Ok(miniz_oxide::deflate::compress_to_vec_zlib(&input, 9))
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        CertificateCompressionAlgorithm::Zlib
    }
}

impl CertDecompressor for Zlib {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> Result<(), DecompressionFailed> {
        let flags = inflate_flags::TINFL_FLAG_PARSE_ZLIB_HEADER
            | inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
        let whole = (TINFLStatus::Done, input.len(), output.len());
        let outcome = decompress(&mut DecompressorOxide::new(), input, output, 0, flags);
        if outcome == whole { Ok(()) } else { Err(DecompressionFailed) }
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        CertificateCompressionAlgorithm::Zlib
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_stream_of_the_declared_length_expands() {
        let text = b"certificate ".repeat(100);
        let packed = Zlib.compress(text.clone(), CompressionLevel::Amortized).unwrap();
        let expand = |input: &[u8], len| {
            let mut output = vec![0; len];
            Zlib.decompress(input, &mut output).ok().map(|()| output)
        };
        assert!(packed.len() < 100);
        assert_eq!(expand(&packed, text.len()).as_ref(), Some(&text));
        assert!([0, text.len() - 1, text.len() + 1].iter().all(|&n| expand(&packed, n).is_none()));
        assert!((0..packed.len()).all(|len| expand(&packed[..len], text.len()).is_none()));
        assert_eq!(expand(&[&packed[..], &[0]].concat(), text.len()), None);
        let mut bad_checksum = packed;
        *bad_checksum.last_mut().unwrap() ^= 1;
        assert_eq!(expand(&bad_checksum, text.len()), None);
    }
}
