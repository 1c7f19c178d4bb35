//! The sending half of repair: keeps each block until it is mended, and sends what it still needs.

use std::time::{Duration, Instant};

use super::code;
use super::message::{MAX_ROWS, Numbers, Part, Report, Symbol};
use super::plan::shortfall_risk;
use crate::datagram::MIN_MTU;
use crate::engine::Shield;
use crate::frame::AckFrame;
use crate::path::Loss;

/// Symbols are sent until a block is this unlikely to need another round trip. Less costs bytes.
const TARGET_RISK: f64 = 0.04;

/// After a pause, sending starts again only at this risk: the verdict is usually moments away.
const TOP_UP_RISK: f64 = 0.35;

/// Times that a block's symbols may go unanswered before it is left to the engine.
const MAX_SILENCES: u32 = 2;

/// Blocks that may be open at once. The receiver keeps as many.
pub(super) const MAX_BLOCKS: usize = 8;

/// The engine's duplicate filter drops a packet this far behind the newest.
const DUPLICATE_WINDOW: u64 = 128;

/// A symbol is larger than what it codes, so the path may not carry it. After this many have gone
/// unconfirmed they are sent in halves, and only one in this many whole.
const WHOLE_TRIES: u32 = 12;

/// A symbol this short fits any QUIC path, with its headers.
const ALWAYS_FITS: usize = MIN_MTU - 64;

#[derive(Debug)]
struct Block {
    all: Numbers,
    datagrams: Vec<Vec<u8>>,
    symbol_len: usize,
    unacked: Numbers,
    /// How many of the unacknowledged have been overtaken, and so are lost.
    holes: usize,
    /// The first packet sent after the block.
    horizon: u64,
    rows: u8,
    /// Rows below this have arrived or are given up.
    settled: u8,
    deficit: Option<usize>,
    last_sent: Instant,
    silences: u32,
    sending: bool,
}

impl Block {
    fn risk(&self, loss: Loss) -> f64 {
        let flying = usize::from(self.rows - self.settled);
        let (needed, unknown) = match self.deficit {
            Some(deficit) => (deficit, 0),
            None => (self.holes, self.unacked.len() - self.holes),
        };
        shortfall_risk(flying + unknown, flying as isize - needed as isize, loss)
    }

    fn symbol(&self, row: u8) -> Vec<u8> {
        let mut symbol = vec![0; self.symbol_len];
        for (number, datagram) in self.all.numbers().zip(&self.datagrams) {
            code::accumulate(&mut symbol, row, (number - self.all.base) as u8, datagram);
        }
        symbol
    }
}

#[derive(Debug, Default)]
pub(crate) struct Encoder {
    blocks: Vec<Block>,
    shields_changed: bool,
    /// The longest symbol known to pass whole.
    longest: usize,
    /// Longer ones sent since.
    unconfirmed: u32,
    /// Those have gone unanswered.
    narrow: bool,
    back_half: Option<Symbol>,
}

impl Encoder {
    /// `datagrams` have rising numbers, within [`MAX_SPAN`](super::MAX_SPAN).
    pub(crate) fn add_block(&mut self, now: Instant, datagrams: Vec<(u64, Vec<u8>)>) {
        let Some(&(base, _)) = datagrams.first().filter(|_| self.blocks.len() < MAX_BLOCKS) else {
            return;
        };
        let mask = datagrams.iter().fold(0, |mask, (number, _)| mask | 1 << (number - base));
        let datagrams: Vec<_> = datagrams.into_iter().map(|(_, datagram)| datagram).collect();
        self.blocks.push(Block {
            all: Numbers { base, mask },
            symbol_len: code::symbol_len(datagrams.iter().map(Vec::len).max().unwrap_or(0)),
            datagrams,
            unacked: Numbers { base, mask },
            holes: 0,
            horizon: u64::MAX,
            rows: 0,
            settled: 0,
            deficit: None,
            last_sent: now,
            silences: 0,
            sending: true,
        });
        self.shields_changed = true;
    }

    /// Closes every block, and forgets what the path has carried.
    pub(crate) fn clear(&mut self) {
        *self = Self { shields_changed: true, ..Self::default() };
    }

    /// The engine has sent an ack-eliciting packet.
    pub(crate) fn on_packet_sent(&mut self, number: u64) {
        self.update(|block| {
            block.horizon = block.horizon.min(number);
            // Its symbols are ahead of this packet, but any more would come too late.
            number < block.all.base + DUPLICATE_WINDOW
        });
    }

    pub(crate) fn on_ack(&mut self, ack: &AckFrame) {
        self.update(|block| {
            block.unacked = block.unacked.filter(|number| !ack.contains(number));
            let overtaken = block.unacked.filter(|number| number < ack.largest()).len();
            block.holes = overtaken.max(block.holes).min(block.unacked.len());
            // Past the horizon the engine has seen the holes, and is resending them.
            block.unacked.len() > 0 && ack.largest() < block.horizon
        });
    }

    pub(crate) fn on_report(&mut self, report: &Report) {
        if usize::from(report.longest) > self.longest {
            (self.longest, self.unconfirmed, self.narrow) = (report.longest.into(), 0, false);
        }
        self.update(|block| {
            if block.all.base == report.lacked.base {
                let deficit = usize::from(report.deficit).min(block.all.len());
                block.deficit = Some(block.deficit.map_or(deficit, |known| known.min(deficit)));
                block.settled = block.settled.max(report.heard.min(block.rows));
            }
            block.deficit != Some(0)
        });
    }

    /// Whether a symbol should be sent now. An answer that takes `patience` is overdue.
    pub(crate) fn plan(&mut self, now: Instant, mut loss: Loss, patience: Duration) -> bool {
        if self.narrow {
            loss.share = 1.0 - (1.0 - loss.share).powi(2);
        }
        let mut silent = false;
        self.update(|block| {
            if now >= block.last_sent + patience {
                (block.settled, block.last_sent, block.sending) = (block.rows, now, true);
                block.silences += 1;
                silent = true;
            }
            block.sending =
                block.risk(loss) > if block.sending { TARGET_RISK } else { TOP_UP_RISK };
            let spent = block.rows == MAX_ROWS || block.silences > MAX_SILENCES;
            !spent && (block.sending || block.rows > 0)
        });
        self.narrow |= silent && self.unconfirmed >= WHOLE_TRIES;
        self.back_half.is_some() || self.blocks.iter().any(|block| block.sending)
    }

    /// The symbol that [`plan`](Self::plan) called for.
    pub(crate) fn next_symbol(&mut self, now: Instant) -> Option<Symbol> {
        if self.back_half.is_some() {
            return self.back_half.take();
        }
        let block = self.blocks.iter_mut().find(|block| block.sending)?;
        let (row, data) = (block.rows, block.symbol(block.rows));
        block.rows += 1;
        block.last_sent = now;
        let mut symbol = Symbol { part: Part::Whole, block: block.all, row, data };
        if symbol.data.len() > self.longest.max(ALWAYS_FITS) {
            self.unconfirmed = self.unconfirmed.wrapping_add(1);
            if self.narrow && !self.unconfirmed.is_multiple_of(WHOLE_TRIES) {
                let data = symbol.data.split_off(symbol.data.len() / 2);
                self.back_half = Some(Symbol { part: Part::Back, data, ..symbol });
                symbol.part = Part::Front;
            }
        }
        Some(symbol)
    }

    pub(crate) fn next_overdue(&self, patience: Duration) -> Option<Instant> {
        self.blocks.iter().map(|block| block.last_sent + patience).min()
    }

    /// The losses to keep from the engine, if they differ from the last call's.
    pub(crate) fn changed_shields(&mut self) -> Option<Vec<Shield>> {
        let shield = |block: &Block| Shield {
            packets: block.unacked.numbers().collect(),
            horizon: block.horizon,
        };
        std::mem::take(&mut self.shields_changed).then(|| self.blocks.iter().map(shield).collect())
    }

    /// Changes each block, and closes those for which `keep` is false.
    fn update(&mut self, mut keep: impl FnMut(&mut Block) -> bool) {
        self.blocks.retain_mut(|block| {
            let before = (block.unacked, block.horizon);
            let kept = keep(block);
            self.shields_changed |= !kept || before != (block.unacked, block.horizon);
            kept
        });
    }
}
