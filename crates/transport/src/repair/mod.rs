//! Tail repair: coded packets that mend any losses in the last flight without a round trip.
//!
//! It codes whole encrypted datagrams, so a rebuilt one passes through QUIC's own authentication.
//! `docs/repair.md` gives the wire format.

mod channel;
mod code;
mod decoder;
mod encoder;
pub(crate) mod field;
mod message;
mod offer;
mod plan;

pub(crate) use channel::Channel;
pub(crate) use decoder::Decoder;
pub(crate) use encoder::Encoder;
pub(crate) use message::{MAX_SPAN, Message, Report, Symbol};
pub(crate) use offer::Offer;
