//! The value of the HTTP/3 setting by which the two ends agree on repair.

use crate::config::Config;

const VERSION: u64 = 1;
const SAVE_DATA: u64 = 1 << 8;
const LOSS_SHIFT: u32 = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Offer {
    /// Send me neither copies nor repair.
    pub(crate) save_data: bool,
    /// The share of packets that earlier connections lost on the way to me.
    pub(crate) loss: f64,
}

impl Offer {
    pub(crate) fn of(config: &Config) -> Option<Self> {
        (config.repair || config.data_saver)
            .then_some(Self { save_data: config.data_saver, loss: config.hint.loss })
    }

    pub(crate) fn encode(self) -> u64 {
        let loss = u64::from((self.loss * 256.0) as u8);
        VERSION | if self.save_data { SAVE_DATA } else { 0 } | loss << LOSS_SHIFT
    }

    /// The low byte has a bit for each version spoken. Unknown bits are ignored.
    pub(crate) fn decode(value: u64) -> Option<Self> {
        (value & VERSION != 0).then(|| Self {
            save_data: value & SAVE_DATA != 0,
            loss: f64::from((value >> LOSS_SHIFT) as u8) / 256.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_has_the_documented_bits() {
        let offer = Offer { save_data: true, loss: 0.25 };
        assert_eq!(offer.encode(), 0x40_01_01);
        assert_eq!(Offer::decode(0xff_40_f1_03), Some(offer));
        assert_eq!(Offer::decode(0x02), None);
    }
}
