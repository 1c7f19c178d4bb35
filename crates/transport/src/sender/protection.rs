//! Decides which datagrams get copies and which get repair, and keeps both until they are done.

use std::time::Instant;

use super::copies::{Copies, Original, TINY};
use super::tail::{Kept, Tail};
use crate::datagram::has_short_header;
use crate::engine::{Sealed, Shield};
use crate::frame::AckFrame;
use crate::packet::Space;
use crate::path::{Inbound, Path};
use crate::rate::Rate;
use crate::repair::{Encoder, Report, Symbol};

/// A tail of more packets than this is coded, where the peer agrees. A shorter one is copied.
const MAX_COPIED_WITH_REPAIR: usize = 2;

/// Without repair, this many packets are still copied. Of a longer tail only the last is.
const MAX_COPIED: usize = 8;

/// The loss that copies assume until this many packets have shown the real one.
const UNKNOWN_LOSS: f64 = 0.1;
const KNOWN_AFTER: f64 = 16.0;

/// On a path that loses nothing, a late ACK is more likely a stall, and gets this many times as long.
const CLEAN_PATIENCE: u32 = 3;

pub(super) enum Extra {
    Copy(Vec<u8>),
    Repair(Symbol),
}

/// The circumstances in which a batch of datagrams left.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sending {
    pub(super) pace: Rate,
    /// Neither part of the handshake nor an MTU probe.
    pub(super) ordinary: bool,
    /// The path has been losing packets.
    pub(super) lossy: bool,
    /// The sender had nothing to send before it.
    pub(super) after_idle: bool,
    /// A server's answer to a path challenge may go to an unproven address, and is not copied.
    pub(super) by_client: bool,
}

#[derive(Debug, Default)]
pub(super) struct Protection {
    /// `None` when switched off.
    pub(super) copies: Option<Copies>,
    /// `None` until both ends have agreed on repair.
    pub(super) encoder: Option<Encoder>,
    tail: Tail,
    /// How far the handshake data of the first two spaces has been sent.
    pub(super) crypto_sent: [u64; 2],
}

impl Protection {
    pub(super) fn new(copies: bool) -> Self {
        Self { copies: copies.then(Copies::default), ..Self::default() }
    }

    /// Gives up on the packets of these spaces.
    pub(super) fn forget(&mut self, done: impl Fn(Space) -> bool) {
        if let Some(copies) = &mut self.copies {
            copies.forget(|(space, _)| done(space));
        }
        if done(Space::Data) {
            self.tail = Tail::default();
            self.encoder.iter_mut().for_each(Encoder::clear);
        }
    }

    /// The engine has sent an ack-eliciting datagram.
    pub(super) fn on_sent(
        &mut self,
        now: Instant,
        datagram: &[u8],
        packets: &[Sealed],
        path: &Path,
        how: Sending,
    ) {
        let mut vital = Vec::new();
        for Sealed { space, number, contents, .. } in packets {
            let fresh = self.crypto_sent.get_mut(*space as usize).is_some_and(|sent| {
                let before = std::mem::replace(sent, contents.crypto_end.max(*sent));
                *sent > before
            });
            if fresh || contents.responds && how.by_client {
                vital.push((*space, *number));
            }
            if let (Space::Data, true, Some(encoder)) =
                (space, contents.ack_eliciting, &mut self.encoder)
            {
                encoder.on_packet_sent(*number);
            }
        }

        if let Some(copies) = self.copies.as_mut().filter(|_| !vital.is_empty()) {
            // A 1-RTT packet that rides along arrives with these, so its own ACK is not waited for.
            let original = Original { bytes: datagram.to_vec(), packets: vital, sent: now };
            copies.add_vital(original, &path.rtt);
        } else if let Some(Sealed { space: Space::Data, number, contents, .. }) = packets.last() {
            // On a clean path only what could be the last of its flight is worth keeping.
            let may_be_last = contents.fin || datagram.len() <= TINY || how.after_idle;
            let protects = self.copies.is_some() || self.encoder.is_some();
            if protects && contents.awaited && (may_be_last || how.lossy) {
                self.tail.push(Kept {
                    number: *number,
                    bytes: datagram.to_vec(),
                    sent: now,
                    fin: contents.fin,
                });
            }
        }
    }

    pub(super) fn on_ack(&mut self, space: Space, ack: &AckFrame) {
        if let Some(copies) = &mut self.copies {
            copies.forget(|(theirs, number)| theirs == space && ack.contains(number));
        }
        if space == Space::Data {
            self.tail.on_ack(ack);
            self.encoder.iter_mut().for_each(|encoder| encoder.on_ack(ack));
        }
    }

    pub(super) fn on_report(&mut self, report: &Report) {
        self.encoder.iter_mut().for_each(|encoder| encoder.on_report(report));
    }

    /// The engine has run out of data. If that looks like the end, the tail is protected.
    pub(super) fn on_dry(&mut self, now: Instant, path: &mut Path, inbound: &Inbound, keyed: bool) {
        if self.tail.ends_at(path.rtt.smoothed()).is_none_or(|end| end > now) {
            return;
        }
        let mut tail = self.tail.take();
        let loss = path.loss.estimate();
        let worth_coding = tail.len() > MAX_COPIED_WITH_REPAIR || self.copies.is_none();
        if let Some(encoder) =
            self.encoder.as_mut().filter(|_| keyed && worth_coding && loss.share > 0.0)
        {
            tail.retain(|kept| has_short_header(&kept.bytes));
            for kept in &tail {
                path.log.update(Space::Data, kept.number, |packet| packet.resent = Some(now));
            }
            encoder
                .add_block(now, tail.into_iter().map(|kept| (kept.number, kept.bytes)).collect());
        } else if let Some(copies) = &mut self.copies {
            // Copies hide the loss of small packets, so those go by the other direction's too.
            let known = loss.packets.max(inbound.packets()) >= KNOWN_AFTER;
            let tiny_loss = loss.share.max(if known { inbound.share() } else { UNKNOWN_LOSS });
            let clean = tiny_loss == 0.0 && path.loss.is_clean();
            let patience = path.rtt.patience() * if clean { CLEAN_PATIENCE } else { 1 };
            let skipped = if tail.len() > MAX_COPIED { tail.len() - 1 } else { 0 };
            for kept in tail.into_iter().skip(skipped) {
                let share = if kept.bytes.len() <= TINY { tiny_loss } else { loss.share };
                copies.add_data(now, kept.into(), share, patience);
            }
        }
    }

    /// Whether a copy or a symbol should be sent now.
    pub(super) fn plan(&mut self, now: Instant, path: &Path) -> bool {
        self.copies.iter_mut().for_each(|copies| copies.drop_late(now));
        let repair =
            |encoder: &mut Encoder| encoder.plan(now, path.loss.estimate(), path.rtt.patience());
        self.encoder.as_mut().is_some_and(repair)
            || self.copies.as_ref().and_then(Copies::next_due).is_some_and(|due| due <= now)
    }

    /// What [`plan`](Self::plan) called for.
    pub(super) fn next_extra(&mut self, now: Instant, path: &mut Path) -> Option<Extra> {
        let Some(original) = self.copies.as_mut().and_then(|copies| copies.take_due(now)) else {
            return self.encoder.as_mut()?.next_symbol(now).map(Extra::Repair);
        };
        let late = now - original.sent > path.rtt.smoothed() / 2;
        for (space, number) in original.packets {
            path.log.update(space, number, |packet| {
                packet.telling = false;
                packet.resent = packet.resent.or(late.then_some(now));
            });
        }
        Some(Extra::Copy(original.bytes))
    }

    /// When there may next be something to plan. The tail only ends if the engine is `dry`.
    pub(super) fn timers(&self, path: &Path, dry: bool) -> impl Iterator<Item = Instant> {
        let copy = self.copies.as_ref().and_then(Copies::next_due);
        let repair = self.encoder.as_ref().and_then(|e| e.next_overdue(path.rtt.patience()));
        let end = self.tail.ends_at(path.rtt.smoothed()).filter(|_| dry);
        [copy, repair, end].into_iter().flatten()
    }

    pub(super) fn changed_shields(&mut self) -> Option<Vec<Shield>> {
        self.encoder.as_mut()?.changed_shields()
    }
}
