//! Streams that have no end after a response, as a relay's have none.

use std::cell::Cell;
use std::rc::Rc;

use fulmar_transport::{Config, Side};

use crate::app::{ENDLESS, GALLERY, Workload, download};
use crate::measure::{cell, surveyed};
use crate::world::{Network, World, ms};

fn tunnelled(workload: Workload) -> Workload {
    Workload { tunnel: true, ..workload }
}

#[test]
fn silence_starts_repair_as_an_end_does() {
    for network in surveyed() {
        let median = |config: &Config, workload| {
            cell(&network.clone().loss(0.1), config, workload, 9).median
        };
        let [ended, silent] =
            [GALLERY, tunnelled(GALLERY)].map(|it| median(&Config::default(), it));
        let unrepaired = median(&Config::default().repair(false), tunnelled(GALLERY));
        assert!(
            silent < 1.06 * ended && silent < 0.95 * unrepaired,
            "{ended} {silent} {unrepaired}"
        );
    }
}

#[test]
fn a_server_holds_little_beyond_its_windows() {
    let lead = |workload| {
        let mut world =
            World::start(&Network::new(2.0, 2.0, ms(80)), 0, &Config::default(), workload);
        world.run_for(ms(5000));
        (
            world.server().app().written() - world.client().app().received,
            world.client().app().received,
        )
    };
    let (plain, tunnel) = (lead(ENDLESS), lead(tunnelled(ENDLESS)));
    assert!(plain.0 > 400_000 && tunnel.0 < 200_000, "{plain:?} {tunnel:?}");
    assert!(tunnel.1 > plain.1 / 100 * 99, "{plain:?} {tunnel:?}");
}

#[test]
fn a_server_never_wakes_a_client_for_a_quiet_one() {
    let network = Network::new(20.0, 20.0, ms(100));
    let mut world = World::start(&network, 0, &Config::default(), tunnelled(download(1000)));
    world.finish();
    world.run_for(ms(100_000));
    assert!(world.server().app().closed.is_none(), "a client that is awake keeps it open");
    let sent = Rc::new(Cell::new(0));
    let counted = sent.clone();
    world.filter = Box::new(move |side, _| {
        counted.set(counted.get() + u32::from(side == Side::Server));
        false
    });
    world.run_for(ms(100_000));
    assert_eq!((sent.get(), world.server().app().closed.is_some()), (0, true));
}
