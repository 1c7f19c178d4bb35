//! A request's two time limits, and the check of its connection before a stall ends it, on one timer.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep};

use crate::leg::evidence::check_after;
use crate::{Error, ErrorKind, Options};

#[derive(Default)]
pub(super) struct Patience {
    deadline: Option<(Instant, Duration)>,
    stall: Option<Duration>,
    check: Option<Duration>,
    /// The start of the wait whose connection was last checked.
    checked: Option<Instant>,
    /// When the present wait began, and how much had been uploaded by then.
    waiting: Option<(Instant, u64)>,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Patience {
    pub(super) fn new(options: &Options) -> Self {
        let deadline =
            options.timeout.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        let check = options.stall_timeout.or(options.host_timeout).map(check_after);
        Self { deadline, stall: options.stall_timeout, check, ..Self::default() }
    }

    pub(super) fn for_next_hop(&self) -> Self {
        Self { deadline: self.deadline, stall: self.stall, check: self.check, ..Self::default() }
    }

    pub(super) fn check_deadline(&self) -> Result<(), Error> {
        match self.deadline.filter(|&(deadline, _)| deadline <= Instant::now()) {
            Some((_, limit)) => Err(timed_out("timed out after", limit)),
            None => Ok(()),
        }
    }

    pub(super) fn progress(&mut self) {
        self.waiting = None;
    }

    /// The present wait is counted from `at`, if that is later than its start.
    pub(super) fn progress_at(&mut self, at: Instant) {
        self.waiting = self.waiting.map(|(since, uploaded)| (since.max(at), uploaded));
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stall_ends().is_some_and(|at| at <= Instant::now())
    }

    pub(super) fn is_check_due(&self) -> bool {
        self.check_due().is_some_and(|at| at <= Instant::now())
    }

    /// Whether it is time to check the connection, which it is once in a wait.
    pub(super) fn take_check(&mut self) -> bool {
        let due = self.is_check_due();
        if due {
            self.checked = self.waiting.map(|(since, _)| since);
        }
        due
    }

    fn check_due(&self) -> Option<Instant> {
        let (since, _) = self.waiting.filter(|&(since, _)| Some(since) != self.checked)?;
        since.checked_add(self.check?)
    }

    fn stall_ends(&self) -> Option<Instant> {
        self.waiting?.0.checked_add(self.stall?)
    }

    /// Arranges to be woken at the nearer limit, or fails if it has passed. `uploaded` is `None`
    /// while a wait is no stall: there is no connection yet, or the caller has nothing to send.
    pub(super) fn wait(
        &mut self,
        cx: &mut Context<'_>,
        runtime: &Handle,
        uploaded: Option<u64>,
    ) -> Result<(), Error> {
        let now = Instant::now();
        self.waiting = self.waiting.filter(|&(_, before)| Some(before) == uploaded);
        self.waiting.get_or_insert((now, uploaded.unwrap_or(u64::MAX)));
        loop {
            self.check_deadline()?;
            if let Some(limit) = self.stall.filter(|_| uploaded.is_some() && self.is_stalled()) {
                return Err(timed_out("the server sent nothing for", limit));
            }
            let stall = self.stall_ends().filter(|&at| uploaded.is_some() || at > Instant::now());
            let check = self.check_due().filter(|&at| at > Instant::now());
            let times = [self.deadline.map(|(at, _)| at), stall, check];
            let Some(at) = times.into_iter().flatten().min() else { return Ok(()) };
            let timer = self.timer.get_or_insert_with(|| {
                let _inside = runtime.enter();
                Box::pin(tokio::time::sleep_until(at))
            });
            // An early timer costs one wake-up; moving it would cost something for every packet.
            if timer.is_elapsed() || timer.deadline() > at {
                timer.as_mut().reset(at);
            }
            if timer.as_mut().poll(cx).is_pending() {
                return Ok(());
            }
        }
    }
}

fn timed_out(words: &str, limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("{words} {} s", limit.as_millis() as f64 / 1e3))
}
