//! Live trials. Each has a link, a server process and a client process of its own.

use std::{
    env, io,
    net::{Ipv4Addr, SocketAddrV4, TcpListener},
    panic,
    process::Stdio,
    sync::Barrier,
    thread,
    time::{Duration, Instant, SystemTime},
};

use tokio::{runtime::Handle, task::JoinSet};

use super::{
    Live,
    backhaul::Origin,
    child::{Child, tethered},
    chromium::{self, Browser},
    doing,
    forward::Forward,
    host::Host,
    load::{Gauge, Load},
    okhttp, origin, relay_runtime,
    servers::{Site, is_installed},
    wire::{Ends, Wire},
};
use crate::{
    client::{Destination, Errand, Report, Servers},
    experiment::{Client, Contender, Experiment, Flow, Server, Target},
    live::Lateness,
    measure::{Observed, Usage},
    path::{Path, client_address, origin_address, server_address},
    run::{Job, Outcome, Run},
    workload::Plan,
};

const PORT: u16 = 4433;
const OTHERS_PORT: u16 = 4434;

impl Live {
    /// Why the contender can't run the experiment on this machine, if it can't.
    pub(crate) fn obstacle(
        &self,
        contender: &Contender,
        experiment: &Experiment,
    ) -> Option<String> {
        let browser = (contender.client == Client::Chromium).then_some(chromium::PROGRAM);
        let mut programs = browser.into_iter().chain(contender.server.program());
        if let Some(program) = programs.find(|program| !is_installed(program)) {
            return Some(format!("{program} is not on PATH"));
        }
        let made_up = |fits: fn(&Plan) -> bool| {
            experiment.target == Target::MadeUp
                && experiment.cells.iter().all(|cell| fits(&cell.workload.plan))
        };
        if browser.is_some()
            && !made_up(|plan| matches!(plan, Plan::Requests { fresh_connections: false, .. }))
        {
            return Some("it takes only requests for made-up bodies, on one connection".to_owned());
        }
        if contender.server == Server::Tquic && !made_up(|plan| !plan.needs_origin()) {
            return Some("its server only serves files".to_owned());
        }
        if has_own_origin(contender) && experiment.target != Target::MadeUp {
            return Some("a relay or an origin's delay takes only made-up bodies".to_owned());
        }
        if contender.first_window.is_some() {
            return Some("the edge has no setting for the first window; use --sim".to_owned());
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
        let load = Load::default();
        let needs_browser = run.contenders.iter().any(|one| one.client == Client::Chromium);
        let browser = needs_browser.then(|| Browser::start(&site).map_err(doing("start Chromium")));
        let mut gauge = Gauge::new(&load);
        let stage = &Stage {
            run,
            site: &site,
            runtime: runtime.handle(),
            load: &load,
            browser: browser.as_ref(),
        };
        thread::scope(|scope| {
            let mut running: Vec<thread::ScopedJoinHandle<'_, ()>> = Vec::new();
            while !run.stopped() {
                let room = gauge.next_has_room();
                running.retain(|trial| !trial.is_finished());
                let go = running.is_empty() || (room && running.len() < run.experiment.at_once);
                let Some(job) = go.then(|| run.next_job()).flatten() else {
                    if running.is_empty() { break } else { continue }
                };
                let trial = move || match stage.trial(&job) {
                    Ok((outcome, lateness)) => run.record(&job, outcome, Some(lateness)),
                    Err(error) => run.record(&job, Err(format!("the lab failed: {error}")), None),
                };
                running.push(thread::Builder::new().spawn_scoped(scope, trial)?);
            }
            Ok(())
        })
    }
}

/// Whether its server has a namespace beyond the link's end.
fn has_own_origin(contender: &Contender) -> bool {
    contender.relay || !contender.origin_delay.is_zero()
}

/// A flow's servers, for as long as this is kept.
struct Serving {
    addresses: Servers,
    /// The last is the one that is measured: the relay, if there is one.
    processes: Vec<Child>,
    _tasks: JoinSet<()>,
}

/// What a client did, and what it and its server cost, where that is measured.
type Ended = (Report, Option<[Usage; 2]>);

/// What all the trials of a run share.
struct Stage<'a> {
    run: &'a Run<'a>,
    site: &'a Site,
    runtime: &'a Handle,
    load: &'a Load,
    browser: Option<&'a io::Result<Browser>>,
}

impl Stage<'_> {
    fn trial(&self, job: &Job<'_>) -> io::Result<(Outcome, Lateness)> {
        let network = &job.cell.network;
        let flows = job.cell.workload.flows(job.contender);
        let ends = (flows.iter().enumerate())
            .map(|(number, flow)| {
                let controller = flow.contender.tcp_controller.as_deref();
                let mut ends = Ends::new(number, network, controller)?;
                if has_own_origin(flow.contender) {
                    let host = Host::new(origin_address(number), network.least_mtu(), controller)?;
                    ends.origin = Some(Origin { host, delay: flow.contender.origin_delay });
                }
                Ok(ends)
            })
            .collect::<io::Result<Vec<_>>>()?;
        let weight = if job.contender.client == Client::Chromium { chromium::WEIGHT } else { 1 };
        let mut wire = Wire::new(network, Path::for_trial(network, job.seed), &ends)
            .counting_in(&self.load.packets, weight);
        let all_serve = &Barrier::new(flows.len());
        let ended = wire.during(|| {
            thread::scope(|scope| {
                let start = |(number, (flow, ends))| {
                    scope.spawn(move || self.flow(number, flow, ends, all_serve))
                };
                let threads: Vec<_> = flows.iter().zip(&ends).enumerate().map(start).collect();
                let join = |thread: thread::ScopedJoinHandle<'_, _>| {
                    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
                };
                threads.into_iter().map(join).collect::<io::Result<Vec<_>>>()
            })
        })?;
        let epoch = SystemTime::now() - wire.epoch.map_or(Duration::ZERO, |epoch| epoch.elapsed());
        let seen = |ended: Result<Ended, String>| {
            let (Report { started, exchanges, received, repairs }, usage) = ended?;
            let start = started.duration_since(epoch).unwrap_or_default();
            Ok(Observed { exchanges, received, repairs, start, log: Vec::new(), usage })
        };
        let seen = ended.into_iter().map(seen).collect::<Result<_, String>>();
        let log = wire.path.into_log();
        Ok((seen.map(|seen| Observed::of_flows(&job.cell.workload, seen, log)), wire.lateness))
    }

    /// Starts a flow's servers, and any tasks that work for them.
    fn serve(&self, number: usize, flow: &Flow<'_>, ends: &Ends) -> io::Result<Serving> {
        let _context = self.runtime.enter();
        let any_port = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let on_link = |port| SocketAddrV4::new(server_address(number), port);
        if let Target::Upstream(origin) = &self.run.experiment.target {
            // Only the machine's own network reaches the origin, so the edge runs there.
            let port = any_port()?.local_addr()?.port();
            let server = self.site.serve(
                &flow.contender.serving(false),
                SocketAddrV4::new(Ipv4Addr::LOCALHOST, port),
                Some(origin),
            )?;
            return Ok(Serving {
                addresses: Servers { own: on_link(port), others: None, relay: None },
                processes: vec![server],
                _tasks: Forward::bind(&ends.server, port)?.spawn()?,
            });
        }
        let (host, own) = match &ends.origin {
            Some(origin) => (&origin.host, SocketAddrV4::new(origin_address(number), PORT)),
            None => (&ends.server, on_link(PORT)),
        };
        host.join()?;
        let (mut upstream, mut tasks) = (None, JoinSet::new());
        if flow.plan.needs_origin() {
            let listener = any_port()?;
            upstream = Some(format!("http://{}", listener.local_addr()?));
            tasks = origin::spawn(listener)?;
        }
        let (contender, hosts) = (flow.contender, flow.plan.hosts());
        let others = (hosts.iter().any(|&host| contender.leaves(host)))
            .then(|| SocketAddrV4::new(*own.ip(), OTHERS_PORT));
        let mut addresses = Servers { own, others, relay: None };
        let mut processes = Vec::new();
        for listen in others.into_iter().chain([own]) {
            let settings = contender.serving(listen != own);
            processes.push(self.site.serve(&settings, listen, upstream.as_deref())?);
        }
        let relayed = hosts.into_iter().filter(|&host| contender.relays(host));
        let relayed: Vec<_> = relayed.map(|host| (host.name(), addresses.of(host))).collect();
        if !relayed.is_empty() {
            ends.server.join()?;
            processes.push(self.site.relay(
                contender,
                *addresses.relay.insert(on_link(PORT)),
                &relayed,
            )?);
        }
        Ok(Serving { addresses, processes, _tasks: tasks })
    }

    /// Runs one server and its client. It needs a thread of its own, which it leaves in a namespace.
    fn flow(
        &self,
        number: usize,
        flow: &Flow<'_>,
        ends: &Ends,
        all_serve: &Barrier,
    ) -> io::Result<Result<Ended, String>> {
        let serving = self.load.starting(|| self.serve(number, flow, ends));
        // A server's start takes long enough to spoil the flows' timing.
        all_serve.wait();
        let serving = serving?;
        let (servers, server) =
            (serving.addresses, &serving.processes[serving.processes.len() - 1]);
        let idle = server.usage()?.cpu;

        ends.client.join()?;
        let timeout = self.run.experiment.timeout;
        let errand = Errand {
            contender: flow.contender.clone(),
            plan: flow.plan.clone(),
            destination: Destination::Lab(servers),
            delay: flow.delay,
            timeout,
        };
        // The client keeps its own time, for the warm-up and for the plan. This is for one that hangs.
        let deadline = Instant::now() + flow.delay + 2 * timeout + Duration::from_secs(30);
        let give_up = || self.run.stopped() || Instant::now() > deadline;
        if flow.contender.client == Client::Okhttp {
            return Ok(
                okhttp::run(&errand, servers, self.site, give_up)?.map(|report| (report, None))
            );
        }
        if let Some(browser) = self.browser.filter(|_| flow.contender.client == Client::Chromium) {
            let browser = browser.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
            return Ok(browser.run(&errand, servers, give_up)?.map(|report| (report, None)));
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
