//! HTTP/3 over an in-memory transport, and over the real one in virtual time.

mod advisories;
mod endpoints;
mod exchanges;
mod latency;
mod malformed;
mod memory;
mod qpack;
