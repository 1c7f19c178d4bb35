//! The receiving half of repair: remembers recent datagrams, and rebuilds those that never came.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::code;
use super::encoder::MAX_BLOCKS;
use super::message::{MAX_SYMBOL, Numbers, Part, Report, Symbol};
use crate::datagram::MAX_MTU;

/// Datagrams remembered: the engine takes no packet from further back.
const HISTORY: usize = 128;

/// Symbols that may wait for more, over all blocks. Past it the oldest block is given up.
const MAX_SYMBOLS: usize = 128;

/// The memory, up to 370 KB, is freed after this long without data.
const LINGER: Duration = Duration::from_secs(4);

#[derive(Debug)]
struct Block {
    all: Numbers,
    lacked: Numbers,
    symbols: Vec<(u8, Vec<u8>)>,
    front_half: Option<Symbol>,
    heard: u8,
    solved: bool,
    report_due: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Decoder {
    /// Indexed by packet number, modulo the length. Empty until there is something to keep.
    history: Vec<(u64, Vec<u8>)>,
    blocks: VecDeque<Block>,
    longest: u16,
    last_used: Option<Instant>,
}

impl Decoder {
    /// Keeps an authentic 1-RTT datagram, and returns any others that it lets us rebuild.
    pub(crate) fn on_datagram(
        &mut self,
        now: Instant,
        number: u64,
        datagram: &[u8],
    ) -> Vec<Vec<u8>> {
        if datagram.len() > MAX_MTU {
            return Vec::new();
        }
        self.last_used = Some(now);
        self.history.resize(HISTORY, (u64::MAX, Vec::new()));
        let (held, bytes) = &mut self.history[number as usize % HISTORY];
        if *held == u64::MAX || *held < number {
            *held = number;
            bytes.clear();
            bytes.extend_from_slice(datagram);
        }
        let waiting = |block: &Block| !block.solved && block.lacked.numbers().any(|n| n == number);
        self.blocks.iter().position(waiting).map_or_else(Vec::new, |index| self.solve(index))
    }

    /// Returns the datagrams that this symbol lets us rebuild.
    pub(crate) fn on_symbol(&mut self, now: Instant, mut symbol: Symbol) -> Vec<Vec<u8>> {
        self.last_used = Some(now);
        while self.blocks.iter().map(|block| block.symbols.len()).sum::<usize>() >= MAX_SYMBOLS {
            self.blocks.pop_front();
        }
        let index = self.block(symbol.block);
        let block = &mut self.blocks[index];
        match symbol.part {
            Part::Whole => self.longest = self.longest.max(symbol.data.len() as u16),
            Part::Front => {
                block.front_half = Some(symbol);
                return Vec::new();
            }
            Part::Back => match block.front_half.take().filter(|front| front.row == symbol.row) {
                Some(front) => symbol.data = [front.data, symbol.data].concat(),
                None => return Vec::new(),
            },
        }
        block.heard = block.heard.max(symbol.row + 1);
        block.report_due = true;
        let clashes =
            |(row, data): &(u8, Vec<u8>)| *row == symbol.row || data.len() != symbol.data.len();
        if block.solved || symbol.data.len() > MAX_SYMBOL || block.symbols.iter().any(clashes) {
            return Vec::new();
        }
        block.symbols.push((symbol.row, symbol.data));
        self.solve(index)
    }

    fn block(&mut self, all: Numbers) -> usize {
        self.blocks.iter().position(|block| block.all == all).unwrap_or_else(|| {
            if self.blocks.len() == MAX_BLOCKS {
                self.blocks.pop_front();
            }
            let (symbols, front_half) = (Vec::new(), None);
            let block = Block {
                all,
                lacked: all,
                symbols,
                front_half,
                heard: 0,
                solved: false,
                report_due: false,
            };
            self.blocks.push_back(block);
            self.blocks.len() - 1
        })
    }

    fn solve(&mut self, index: usize) -> Vec<Vec<u8>> {
        let block = &mut self.blocks[index];
        let held = |number: u64| {
            let (held, datagram) = self.history.get(number as usize % HISTORY)?;
            (*held == number).then_some(datagram)
        };
        block.lacked = block.all.filter(|number| held(number).is_none());
        if block.symbols.len() < block.lacked.len() {
            return Vec::new();
        }
        (block.solved, block.report_due) = (true, true);
        let mut symbols = std::mem::take(&mut block.symbols);
        symbols.truncate(block.lacked.len());
        let column = |number: u64| (number - block.all.base) as u8;
        for (row, symbol) in &mut symbols {
            for number in block.all.numbers() {
                if let Some(datagram) = held(number) {
                    // If the sender lied about the length, what comes out fails QUIC's own check.
                    code::accumulate(symbol, *row, column(number), datagram);
                }
            }
        }
        let columns: Vec<_> = block.lacked.numbers().map(column).collect();
        code::solve(&columns, symbols).unwrap_or_default()
    }

    /// Each symbol is answered, so a lost report is soon repeated.
    pub(crate) fn poll_report(&mut self) -> Option<Report> {
        let block = self.blocks.iter_mut().find(|block| block.report_due)?;
        block.report_due = false;
        let deficit =
            if block.solved { 0 } else { block.lacked.len().saturating_sub(block.symbols.len()) };
        Some(Report {
            lacked: block.lacked,
            heard: block.heard,
            deficit: deficit as u8,
            longest: self.longest,
        })
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.last_used.map(|time| time + LINGER)
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if self.poll_timeout().is_some_and(|time| time <= now) {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbol(base: u64, mask: u128, row: u8, len: usize) -> Symbol {
        Symbol { part: Part::Whole, block: Numbers { base, mask }, row, data: vec![row; len] }
    }

    #[test]
    fn a_peer_cannot_make_it_hoard_symbols() {
        let mut decoder = Decoder::default();
        for (base, row) in (0..20).flat_map(|base| (0..100).map(move |row| (base, row))) {
            decoder.on_symbol(Instant::now(), symbol(base, (1 << 104) - 1, row, MAX_SYMBOL));
            assert!(decoder.blocks.iter().map(|b| b.symbols.len()).sum::<usize>() <= MAX_SYMBOLS);
        }
    }

    #[test]
    fn a_repeated_row_or_one_of_another_length_does_not_count() {
        let mut decoder = Decoder::default();
        for (row, len) in [(0, 50), (0, 50), (1, 60)] {
            assert!(decoder.on_symbol(Instant::now(), symbol(9, 0b111, row, len)).is_empty());
        }
        let report = decoder.poll_report().unwrap();
        assert_eq!((report.heard, report.deficit, decoder.poll_report()), (2, 2, None));
    }

    #[test]
    fn a_late_datagram_can_complete_a_block() {
        let (now, mut decoder) = (Instant::now(), Decoder::default());
        let mut coded = symbol(9, 0b11, 0, 10);
        code::accumulate(&mut coded.data, 0, 0, b"lost");
        code::accumulate(&mut coded.data, 0, 1, b"delayed");
        assert!(decoder.on_symbol(now, coded).is_empty());
        assert_eq!(decoder.on_datagram(now, 10, b"delayed"), [b"lost"]);
    }
}
