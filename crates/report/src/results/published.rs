//! Figures that an experiment quotes.

use fulmar_input::units::Share;
use serde::{Deserialize, Serialize};

/// Someone else's figures, shown beside ours for context.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table such as { source = \"A paper\", figures = [] }")]
pub struct Published {
    pub(crate) source: String,
    /// Each goes beside the cells that it is about.
    pub figures: Vec<Figure>,
}

/// One of them, for one network or loss or for all.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table such as { text = \"8% faster\" }")]
pub struct Figure {
    pub(crate) network: Option<String>,
    pub(crate) loss: Option<Share>,
    pub(crate) text: String,
}

impl Figure {
    /// Whether it goes beside a cell of this network and loss.
    pub fn is_about(&self, network: &str, loss: f64) -> bool {
        self.network.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(network))
            && self.loss.is_none_or(|share| (share.0 - loss).abs() < 1e-9)
    }
}
