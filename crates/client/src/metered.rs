//! The second link: the setting, and what may be spent on it.

use std::fmt;
use std::sync::Arc;

use fulmar_net::{Interface, Named, Purse};
use fulmar_route::{NetworkKind, Paths, Router};
use fulmar_transport::Multipath;

/// A second link, whose bytes cost the user money.
///
/// ```
/// let cellular = fulmar::Metered::named("wwan0", fulmar::Multipath::Interactive, 50 << 20);
/// let builder = fulmar::Client::builder().multipath(cellular);
/// ```
#[derive(Clone)]
pub struct Metered {
    pub(crate) purse: Arc<Purse>,
    mode: Multipath,
}

impl Metered {
    /// An interface's name, or one of the device's addresses. The client stops using it once
    /// `budget` bytes have passed.
    pub fn named(name_or_address: &str, mode: Multipath, budget: u64) -> Self {
        Self::new(Arc::new(Named(name_or_address.into())), mode, budget)
    }

    /// The same for an interface that the host binds sockets to.
    pub fn new(interface: Arc<dyn Interface>, mode: Multipath, budget: u64) -> Self {
        Self { purse: Arc::new(Purse::new(interface, budget)), mode }
    }

    /// Takes the device's state, which holds for open connections too.
    pub(crate) fn follow(&self, router: &Router, saves_data: bool) {
        let limit = if saves_data || router.data_saver() { Multipath::Handover } else { self.mode };
        // On cellular there is no second link, and to use one would go round a VPN.
        let barred = matches!(router.network().kind(), NetworkKind::Cellular | NetworkKind::Vpn);
        self.purse.set_limit(Some(limit).filter(|_| !barred));
    }

    /// How the policy lets a connection to `host` use the link.
    pub(crate) fn granted(&self, router: &Router, host: &str) -> Option<(Arc<Purse>, Multipath)> {
        let most = match router.paths(host) {
            Paths::Off => return None,
            Paths::Handover => Multipath::Handover,
            Paths::Interactive => Multipath::Interactive,
            Paths::Aggregate => Multipath::Aggregate,
        };
        Some((self.purse.clone(), self.mode.min(most)))
    }

    /// The same, as things stand.
    pub(crate) fn mode(&self, router: &Router, host: &str) -> Option<Multipath> {
        self.granted(router, host).map(|(_, mode)| mode).min(self.purse.limit())
    }
}

impl fmt::Debug for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metered").field("mode", &self.mode).finish_non_exhaustive()
    }
}
