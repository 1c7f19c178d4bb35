//! Compressed certificates (RFC 8879): brotli for browsers, which take nothing else, and zlib.

use brotli::enc::BrotliEncoderParams;
use fulmar_tls::Zlib;
use rustls::compress::{CertCompressor, CompressionCache, CompressionFailed, CompressionLevel};
use rustls::{CertificateCompressionAlgorithm, ServerConfig};

/// Each of the `chains` is compressed once in each way, when a client first asks.
pub(crate) fn offer(config: &mut ServerConfig, chains: usize) {
    config.cert_compressors = vec![&Brotli, &Zlib];
    config.cert_compression_cache =
        CompressionCache::new(chains * config.cert_compressors.len()).into();
}

#[derive(Debug)]
struct Brotli;

impl CertCompressor for Brotli {
    fn compress(&self, input: Vec<u8>, _: CompressionLevel) -> Result<Vec<u8>, CompressionFailed> {
        // A higher quality would hold up a worker for longer. The window spans any chain.
        let settings = BrotliEncoderParams { quality: 9, lgwin: 17, ..Default::default() };
        let mut output = Vec::new();
        brotli::BrotliCompress(&mut &input[..], &mut output, &settings)
            .or(Err(CompressionFailed))?;
        Ok(output)
    }

    fn algorithm(&self) -> CertificateCompressionAlgorithm {
        CertificateCompressionAlgorithm::Brotli
    }
}
