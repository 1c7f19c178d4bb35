//! What the core asks of OkHttp: names, trust, TCP connections and the metered link.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use fulmar::host::{Connecting, Handover, Overrides, TcpStack};
use fulmar::{HttpsRecord, Interface, Origin, Resolution, Resolver, Resolving, Verifier};
use tokio::sync::oneshot;

use crate::exchange::Exchange;
use crate::fault::{Fault, Result};
use crate::handles;
use crate::java::{Host, Upcall};
use crate::lock::lock;
use crate::message::{Reader, Writer};
use crate::scope::describe;

/// A job that Java does on a thread of its own. The answer is an error's text, empty for success,
/// and then the result.
pub(crate) struct Question(Mutex<Option<oneshot::Sender<Reader>>>);

impl Question {
    pub(crate) fn answer(&self, answer: Reader) {
        if let Some(asker) = lock(&self.0).take() {
            // The asker may have lost interest.
            let _ = asker.send(answer);
        }
    }
}

pub(crate) struct Callbacks {
    pub(crate) host: Arc<Host>,
    /// The client asks this of its builder's resolver only.
    pub(crate) https_records: bool,
}

impl Callbacks {
    /// For a scope, whose `host` stands for one `OkHttpClient`.
    pub(crate) fn overrides(host: Arc<Host>) -> Overrides {
        let callbacks = Arc::new(Self { host, https_records: false });
        let mut overrides = Overrides::default();
        overrides.resolver = Some(callbacks.clone());
        overrides.verifier = Some(callbacks.clone());
        overrides.tcp_stack = Some(callbacks);
        overrides
    }

    fn ask(
        &self,
        what: Upcall,
        message: &Writer,
    ) -> impl Future<Output = io::Result<Reader>> + use<> {
        let (asker, answer) = oneshot::channel();
        let question = handles::add(Question(Mutex::new(Some(asker))));
        if self.host.call(what, question, message).is_none() {
            drop(handles::take::<Question>(question));
        }
        async move {
            let mut answer = answer.await.map_err(|_| io::Error::other("OkHttp gave no answer"))?;
            match answer.text().map_err(|_| io::ErrorKind::InvalidData)? {
                error if error.is_empty() => Ok(answer),
                error => Err(io::Error::other(error)),
            }
        }
    }

    fn look_up(&self, what: Upcall, host: &str, port: u16) -> Resolving {
        let answer = self.ask(what, &Writer::default().bytes(host).number(port));
        Box::pin(async { resolution(answer.await?).map_err(|_| io::ErrorKind::InvalidData.into()) })
    }

    fn dial(&self, what: Upcall, message: &Writer) -> Option<Connecting> {
        let answer = self.ask(what, message);
        Some(Box::pin(async { answer.await.map(drop) }))
    }
}

impl Verifier for Callbacks {
    /// Only an answer, and an empty one, accepts the chain.
    fn verify(&self, host: &str, chain: &[&[u8]]) -> std::result::Result<(), String> {
        match self.host.call(Upcall::Verify, 0, &Writer::default().bytes(host).each(chain)) {
            Some(objection) if objection.is_empty() => Ok(()),
            Some(objection) => Err(String::from_utf8_lossy(&objection).into_owned()),
            None => Err("the check did not finish".into()),
        }
    }
}

impl Resolver for Callbacks {
    fn resolve(&self, host: &str, port: u16) -> Resolving {
        self.look_up(Upcall::Resolve, host, port)
    }

    fn resolve_metered(&self, host: &str, port: u16) -> Option<Resolving> {
        Some(self.look_up(Upcall::ResolveMetered, host, port))
    }

    fn has_https_records(&self) -> bool {
        self.https_records
    }
}

impl Interface for Callbacks {
    fn bind(&self, socket: BorrowedFd<'_>, _: SocketAddr) -> io::Result<()> {
        let bound = self.host.call(Upcall::Bind, socket.as_raw_fd().into(), &Writer::default());
        bound.map(drop).ok_or_else(|| io::ErrorKind::NetworkUnreachable.into())
    }

    fn release(&self) {
        self.host.call(Upcall::Release, 0, &Writer::default());
    }
}

impl TcpStack for Callbacks {
    fn connect(&self, origin: &Origin) -> Option<Connecting> {
        self.dial(Upcall::Connect, &describe(origin))
    }

    fn connect_relayed(&self, origin: &Origin, tunnel: u64) -> Option<Connecting> {
        self.dial(Upcall::ConnectRelayed, &describe(origin).number(tunnel as i64))
    }

    fn measure(&self, handover: Handover) {
        let exchange = handles::add(Exchange::on_tcp(handover));
        if self.host.call(Upcall::Measure, exchange, &Writer::default()).is_none() {
            drop(handles::take::<Exchange>(exchange));
        }
    }
}

/// A count of addresses, the addresses, and then the HTTPS records, best first.
fn resolution(mut answer: Reader) -> Result<Resolution> {
    let mut found = Resolution::from(Vec::new());
    for _ in 0..answer.number::<usize>()? {
        let octets = answer.bytes()?;
        let v4 = <[u8; 4]>::try_from(&*octets).map(IpAddr::from);
        let address = v4.or_else(|_| <[u8; 16]>::try_from(&*octets).map(IpAddr::from));
        found.addresses.push(address.map_err(Fault::invalid)?);
    }
    while !answer.is_empty() {
        let mut record = HttpsRecord::default();
        record.priority = u16::try_from(found.https.len() + 1).unwrap_or(u16::MAX);
        record.target = answer.text()?;
        record.port = Some(answer.number()?).filter(|&port| port != 0);
        record.alpn.extend(answer.flag()?.then(|| "h3".into()));
        record.ech = answer.flag()?;
        found.https.push(record);
    }
    Ok(found)
}
