//! What spares a returning client a round trip. It is shared by all workers, outlives reloads, and
//! passes to a successor.

mod sealer;
mod tickets;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::sealer::Sealer;
use self::tickets::Tickets;
use crate::error::Error;
use crate::lock::Lock;
use crate::secret::random;

#[derive(Clone)]
pub(crate) struct Sessions {
    pub(crate) tickets: Arc<Tickets>,
    pub(crate) sealer: Arc<Sealer>,
    /// The secret behind address tokens.
    pub(crate) tokens: [u8; 32],
}

/// The secrets that two processes may both hold. Tickets are not among them: they must move.
#[derive(Serialize, Deserialize)]
pub(crate) struct Secrets {
    sealer: Vec<sealer::Key>,
    tokens: [u8; 32],
}

impl Sessions {
    pub(crate) fn new(tickets: usize) -> Result<Self, Error> {
        Ok(Self {
            tickets: Tickets::new(tickets).into(),
            sealer: Arc::default(),
            tokens: random()?,
        })
    }

    pub(crate) fn secrets(&self) -> Secrets {
        Secrets { sealer: self.sealer.0.locked().clone(), tokens: self.tokens }
    }

    pub(crate) fn inherit(&mut self, secrets: Secrets) {
        (*self.sealer.0.locked(), self.tokens) = (secrets.sealer, secrets.tokens);
    }
}
