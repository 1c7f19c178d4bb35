//! What one generation of the configuration does in the background.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::config::Config;
use crate::proxy;
use crate::site::Site;
use crate::state::State;

/// Memory is looked at ten times in this, and timeouts once.
const REVIEW: Duration = Duration::from_secs(1);

/// They run until the set is dropped.
pub(crate) fn start(state: &Arc<State>, site: &Site) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    site.upstreams.values().for_each(|upstream| proxy::watch_health(state, upstream, &mut tasks));
    tasks.spawn(reclaim_memory(state.clone(), site.config.clone()));
    tasks
}

/// Swaps the small blocks that the allocator keeps for this thread for new ones, now and then. They
/// are the last that were freed, so after a crowd each would keep a page of its heap resident.
pub(crate) async fn gather_spare_blocks() {
    // glibc keeps seven of each size, up to 1,032 bytes in steps of 16.
    let take = || {
        let sizes = (24..=1032).step_by(16).flat_map(|size| [size; 7]);
        std::hint::black_box(Vec::from_iter(sizes.map(Vec::<u8>::with_capacity)))
    };
    loop {
        sleep(5 * REVIEW).await;
        let (scattered, gathered) = (take(), take());
        // The first to be freed are the ones that it keeps.
        drop(gathered);
        drop(scattered);
    }
}

async fn reclaim_memory(state: Arc<State>, config: Arc<Config>) {
    for look in (0..10).cycle() {
        if look == 0 || state.memory.is_pressed(&config.limits) {
            state.memory.reclaim(&config.limits, &state.metrics);
        }
        sleep(REVIEW / 10).await;
    }
}
