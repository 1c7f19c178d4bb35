//! Figures that an experiment quotes.

use fulmar_input::units::Share;
use serde::{Deserialize, Serialize};

/// Someone else's figures, shown beside ours for context.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table such as { source = \"A paper\", figures = [] }")]
pub struct Published {
    pub(crate) source: String,
    pub(crate) figures: Vec<Figure>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[serde(expecting = "a table such as { text = \"8% faster\" }")]
pub(crate) struct Figure {
    pub(crate) network: Option<String>,
    pub(crate) loss: Option<Share>,
    pub(crate) text: String,
}

impl Figure {
    pub(crate) fn is_about(&self, network: &str, loss: f64) -> bool {
        self.network.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(network))
            && self.loss.is_none_or(|share| (share.0 - loss).abs() < 1e-9)
    }
}
