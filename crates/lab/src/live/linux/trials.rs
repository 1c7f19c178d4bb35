//! Live trials. Each has a link, a server process and a client process of its own.

use std::{
    env, io,
    net::{Ipv4Addr, SocketAddrV4, TcpListener},
    panic,
    process::Stdio,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant, SystemTime},
};

use tokio::runtime::Handle;

use super::{
    Live,
    child::{Child, tethered},
    doing,
    forward::Forward,
    host::Host,
    okhttp, origin, relay_runtime,
    servers::{Site, caddy_is_installed},
    wire::{Ends, Wire},
};
use crate::{
    bench::{Job, Outcome, Run, cores},
    client::{Destination, Errand, Report},
    experiment::{Client, Contender, Flow, Server, Target},
    live::Lateness,
    measure::{Observed, Usage},
    path::{Path, client_address, server_address},
};

const PORT: u16 = 4433;
/// Each packet wakes a sender, the link twice and a receiver. More trials at once would finish
/// sooner, but past about this rate they begin to wait for each other's CPU.
const PACKETS_PER_CORE_SECOND: f64 = 5000.0;
/// Starting a trial takes some CPU, and its packets take a while to show in the rate.
const CORE_TIME_PER_START: Duration = Duration::from_millis(100);

impl Live {
    /// Why the contender can't run on this machine, if it can't.
    pub(crate) fn obstacle(&self, contender: &Contender) -> Option<String> {
        if contender.server == Server::Caddy && !caddy_is_installed() {
            return Some("caddy is not on PATH".to_owned());
        }
        if contender.client == Client::Okhttp && okhttp::command().is_none() {
            return Some(
                "FULMAR_OKHTTP doesn't name what scripts/build-okhttp-get builds".to_owned(),
            );
        }
        let controller = contender.tcp_controller.as_deref()?;
        let error = Host::new(client_address(0, false), fulmar_link::FULL_PACKET, Some(controller))
            .err()?;
        Some(format!("{error} (try modprobe tcp_{controller})"))
    }

    /// Runs as many trials at once as the machine can carry punctually.
    pub(crate) fn run_trials(&self, run: &Run<'_>) -> io::Result<()> {
        let site =
            Site::new(run.experiment).map_err(doing("write the bodies to a temporary folder"))?;
        let runtime = relay_runtime()?;
        let packets = AtomicU64::new(0);
        let stage = Stage { run, site: &site, runtime: runtime.handle(), packets: &packets };
        let (tick, budget) =
            (CORE_TIME_PER_START / cores() as u32, PACKETS_PER_CORE_SECOND * cores() as f64);
        let (mut rate, mut counted_at) = (0.0, Instant::now());
        thread::scope(|scope| {
            let mut running: Vec<thread::ScopedJoinHandle<'_, ()>> = Vec::new();
            let mut jobs = run.jobs.iter().peekable();
            while jobs.peek().is_some() && !run.stopped() {
                running.retain(|trial| !trial.is_finished());
                let room =
                    running.is_empty() || (rate < budget && running.len() < run.experiment.at_once);
                if let Some(job) = jobs.next_if(|_| room) {
                    let stage = &stage;
                    running.push(thread::Builder::new().spawn_scoped(scope, move || {
                        match stage.trial(job) {
                            Ok((outcome, lateness)) => run.record(job, outcome, Some(lateness)),
                            Err(error) => {
                                run.record(job, Err(format!("the lab failed: {error}")), None)
                            }
                        }
                    })?);
                }
                thread::sleep(tick);
                // The estimate rises at once and falls slowly, so a lull between flights starts nothing.
                let elapsed =
                    std::mem::replace(&mut counted_at, Instant::now()).elapsed().as_secs_f64();
                rate = f64::max(
                    rate * 0.5f64.powf(elapsed / 0.5),
                    packets.swap(0, Relaxed) as f64 / elapsed,
                );
            }
            Ok(())
        })
    }
}

/// What a client did, and what it and its server cost, where that is measured.
type Ended = (Report, Option<[Usage; 2]>);

/// What all the trials of a run share.
struct Stage<'a> {
    run: &'a Run<'a>,
    site: &'a Site,
    runtime: &'a Handle,
    packets: &'a AtomicU64,
}

impl Stage<'_> {
    fn trial(&self, job: &Job<'_>) -> io::Result<(Outcome, Lateness)> {
        let network = &job.cell.network;
        let flows = job.cell.workload.flows(job.contender);
        let ends = (flows.iter().enumerate())
            .map(|(number, flow)| {
                Ends::new(number, network, flow.contender.tcp_controller.as_deref())
            })
            .collect::<io::Result<Vec<_>>>()?;
        let mut wire =
            Wire::new(network, Path::for_trial(network, job.seed), &ends).counting_in(self.packets);
        let ended = wire.during(|| {
            thread::scope(|scope| {
                let start =
                    |(number, (flow, ends))| scope.spawn(move || self.flow(number, flow, ends));
                let threads: Vec<_> = flows.iter().zip(&ends).enumerate().map(start).collect();
                let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
                };
                threads.into_iter().map(join).collect::<io::Result<Vec<_>>>()
            })
        })?;
        let (Report { started, exchanges, repairs }, usage) =
            match ended.into_iter().collect::<Result<Vec<_>, _>>() {
                Ok(mut reports) => reports.swap_remove(0),
                Err(error) => return Ok((Err(error), wire.lateness)),
            };
        let epoch = SystemTime::now() - wire.epoch.map_or(Duration::ZERO, |epoch| epoch.elapsed());
        let start = started.duration_since(epoch).unwrap_or_default();
        let observed = Observed { exchanges, repairs, start, log: wire.path.into_log(), usage };
        Ok((Ok(observed), wire.lateness))
    }

    /// Runs one server and its client. It needs a thread of its own, which it leaves in a namespace.
    fn flow(
        &self,
        number: usize,
        flow: &Flow<'_>,
        ends: &Ends,
    ) -> io::Result<Result<Ended, String>> {
        let _context = self.runtime.enter();
        let mut address = SocketAddrV4::new(server_address(number), PORT);
        let (server, _helpers) = if let Target::Upstream(origin) = &self.run.experiment.target {
            // Only the machine's own network reaches the origin, so the edge runs there.
            address.set_port(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port());
            let local = SocketAddrV4::new(Ipv4Addr::LOCALHOST, address.port());
            (
                self.site.serve(flow.contender, local, Some(origin))?,
                Some(Forward::bind(&ends.server, local.port())?.spawn()?),
            )
        } else if flow.plan.uploads() {
            ends.server.join()?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let origin = format!("http://{}", listener.local_addr()?);
            let tasks = origin::spawn(listener)?;
            (self.site.serve(flow.contender, address, Some(&origin))?, Some(tasks))
        } else {
            ends.server.join()?;
            (self.site.serve(flow.contender, address, None)?, None)
        };
        let idle = server.usage()?.cpu;

        ends.client.join()?;
        let timeout = self.run.experiment.timeout;
        let errand = Errand {
            contender: flow.contender.clone(),
            plan: flow.plan.clone(),
            destination: Destination::Lab(address),
            delay: flow.delay,
            timeout,
        };
        // The client keeps its own time, for the warm-up and for the plan. This is for one that hangs.
        let deadline = Instant::now() + flow.delay + 2 * timeout + Duration::from_secs(30);
        let give_up = || self.run.stopped() || Instant::now() > deadline;
        if flow.contender.client == Client::Okhttp {
            return Ok(
                okhttp::run(&errand, address, self.site, give_up)?.map(|report| (report, None))
            );
        }
        let mut command = tethered(env::current_exe()?)?;
        command.args(["lab", "client"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut client = Child::spawn(&mut command)?;
        let reply = client.ask(&serde_json::to_string(&errand)?, give_up)?;
        let mut usage = [client.usage()?, server.usage()?];
        usage[1].cpu -= idle;
        Ok(serde_json::from_str::<Result<_, _>>(&reply)?.map(|report| (report, Some(usage))))
    }
}
