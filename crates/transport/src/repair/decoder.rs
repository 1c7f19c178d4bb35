//! The receiving half of repair: remembers recent datagrams, and rebuilds those that never came.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::code;
use super::encoder::MAX_BLOCKS;
use super::message::{Numbers, Part, Report, Symbol};
use crate::engine::MAX_MTU;

/// Datagrams remembered: the engine takes no packet from further back.
const HISTORY: usize = 128;

/// The memory, up to 180 KB, is freed after this long without data.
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
        if block.solved || block.symbols.iter().any(clashes) {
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
