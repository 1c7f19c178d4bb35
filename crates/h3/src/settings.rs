//! The SETTINGS frame (RFC 9114 §7.2.4).

use fulmar_transport::varint;

use crate::error::{Code, Violation};

const MAX_FIELD_SECTION_SIZE: u64 = 0x06;

/// Offers tail repair; the value is the transport's. Not registered, and not a reserved number.
const REPAIR: u64 = 0x0f_17_3a;

/// A reserved number, sent so that peers keep ignoring what they don't know (§7.2.4.1).
const GREASE: u64 = 0x21;

const _: () = assert!(!(REPAIR - GREASE).is_multiple_of(0x1f));

/// The settings that change what we do. QPACK's stay at their defaults: no dynamic table.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Settings {
    pub(crate) max_field_section_size: Option<u64>,
    pub(crate) repair: Option<u64>,
}

impl Settings {
    pub(crate) fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        for (id, value) in [
            (MAX_FIELD_SECTION_SIZE, self.max_field_section_size),
            (REPAIR, self.repair),
            (GREASE, Some(0)),
        ] {
            if let Some(value) = value {
                varint::put(&mut out, id);
                varint::put(&mut out, value.min(varint::MAX));
            }
        }
        out
    }

    pub(crate) fn decode(mut payload: &[u8]) -> Result<Self, Violation> {
        let mut settings = Self::default();
        let mut seen = rustc_hash::FxHashSet::default();
        while !payload.is_empty() {
            let (id, value) = varint::take(&mut payload)
                .zip(varint::take(&mut payload))
                .ok_or(Code::H3_FRAME_ERROR.because("SETTINGS is cut short"))?;
            if !seen.insert(id) {
                return Err(Code::H3_SETTINGS_ERROR.because("a setting is repeated"));
            }
            match id {
                0x00 | 0x02..=0x05 => {
                    return Err(Code::H3_SETTINGS_ERROR.because("a setting of HTTP/2"));
                }
                MAX_FIELD_SECTION_SIZE => settings.max_field_section_size = Some(value),
                REPAIR => settings.repair = Some(value),
                _ => {}
            }
        }
        Ok(settings)
    }
}
