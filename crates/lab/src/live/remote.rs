//! Watches and changes a link while another thread carries its packets.

use std::{
    io::{self, PipeWriter, Write},
    sync::mpsc,
};

use crate::{network::Network, path::Traffic};

/// What the link's thread is asked to do.
pub(super) enum Order {
    Report(mpsc::Sender<Traffic>),
    /// The sender is dropped once it is done.
    Change(Box<Network>, mpsc::Sender<()>),
}

/// A handle on a running link.
#[derive(Debug)]
pub struct Remote {
    pub(super) orders: mpsc::Sender<Order>,
    /// A byte wakes the link's thread, and the close ends it.
    pub(super) bell: PipeWriter,
}

impl Remote {
    /// The figures so far.
    pub fn traffic(&self) -> io::Result<Traffic> {
        let (answer, answered) = mpsc::channel();
        self.give(Order::Report(answer))?;
        answered.recv().map_err(|_| io::Error::other("the link has failed"))
    }

    /// Puts another link in this one's place. Connections go on, and its times count from now.
    pub fn change(&self, network: Network) -> io::Result<()> {
        let (doing, done) = mpsc::channel();
        self.give(Order::Change(network.into(), doing))?;
        let _ = done.recv();
        Ok(())
    }

    fn give(&self, order: Order) -> io::Result<()> {
        // If the thread has ended, ringing fails too.
        let _ = self.orders.send(order);
        (&self.bell).write_all(&[0])
    }
}
