//! What all sites share: the time, the settings, the memory and the queue of actions.

use std::collections::VecDeque;

use crate::memory::NetworkNotes;
use crate::{Action, Arm, Config, Memory, Network, Policy, Time};

#[derive(Debug)]
pub(crate) struct Context {
    pub(crate) now: Time,
    pub(crate) config: Config,
    pub(crate) network: Network,
    pub(crate) data_saver: bool,
    pub(crate) actions: VecDeque<Action>,
    pub(crate) memory: Memory,
    /// A body was paused since the memory that such bodies hold was last added up.
    pub(crate) newly_paused: bool,
    /// The relay has an open connection, so a tunnel that fails says nothing against other hosts'.
    pub(crate) relay_is_up: bool,
    /// Whether the memory has changed since the last snapshot, and if so whether urgently.
    unsaved: Option<bool>,
    pub(crate) policy: Policy,
    pub(crate) enabled: bool,
    /// When the site that is being attended to must be woken.
    pub(crate) alarm: Option<Time>,
    serial: u64,
}

impl Context {
    pub(crate) fn new(config: Config, memory: Memory) -> Self {
        Self {
            now: Time::default(),
            config,
            network: Network::default(),
            data_saver: false,
            actions: VecDeque::new(),
            memory,
            newly_paused: false,
            relay_is_up: false,
            unsaved: None,
            policy: Policy::default(),
            enabled: true,
            alarm: None,
            serial: 0,
        }
    }

    /// Whether `at` has come. If not, the site is woken then.
    pub(crate) fn due(&mut self, at: Time) -> bool {
        if at > self.now {
            self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
        }
        at <= self.now
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub(crate) fn arm(&self, host: &str) -> Arm {
        match self.enabled {
            true => self.policy.arm(self.memory.install_id(), host, self.network.kind()),
            false => Arm::Tcp,
        }
    }

    /// The memory, to change it.
    pub(crate) fn learn(&mut self) -> &mut Memory {
        self.save(false);
        &mut self.memory
    }

    pub(crate) fn save(&mut self, urgent: bool) {
        if self.unsaved < Some(urgent) {
            self.unsaved = Some(urgent);
            self.act(Action::Save { urgent });
        }
    }

    pub(crate) fn snapshot(&mut self) -> Option<Memory> {
        self.unsaved.take().map(|_| self.memory.clone())
    }

    pub(crate) fn network_notes(&self) -> NetworkNotes {
        self.memory.networks.get(self.network.key()).cloned().unwrap_or_default()
    }

    pub(crate) fn edit_network(&mut self) -> &mut NetworkNotes {
        self.learn();
        self.memory.networks.edit(self.network.key(), self.now)
    }
}
