use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use fulmar::{Client, ErrorKind, Mode, Verifier};
use rcgen::{
    BasicConstraints, CertificateParams, CrlDistributionPoint, IsCa, KeyPair, date_time_ymd,
};

use crate::pages::get;
use crate::server::{HOST, Identity, Server, identity};

/// The verdict, which must be the same by every way of connecting.
async fn verdict(identity: Identity) -> Result<(), String> {
    let server = Server::with(identity).await;
    let mut verdicts = Vec::new();
    for mode in [Mode::Http3Only, Mode::TcpOnly, Mode::Http3] {
        let outcome = get(&server.client(mode), &server.url("/file/1")).await;
        assert!(outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Certificate));
        verdicts.push(outcome.map(drop).map_err(|error| error.to_string()));
    }
    assert_eq!(verdicts[..2], verdicts[1..]);
    verdicts.remove(0)
}

fn refused(why: &str) -> Result<(), String> {
    Err(format!("bad certificate from {HOST}: {why}"))
}

#[tokio::test]
async fn an_untrusted_expired_or_misnamed_certificate_is_refused_in_plain_words() {
    let stranger = rcgen::generate_simple_self_signed(["stranger".into()]).unwrap().cert.pem();
    let untrusted = Identity { root: stranger, ..identity(|_| {}) };
    assert_eq!(verdict(untrusted).await, refused("it is not signed by a trusted authority"));
    let expired = identity(|params| params.not_after = date_time_ymd(2001, 1, 1));
    assert_eq!(verdict(expired).await, refused("it has expired"));
    let misnamed = identity(|params| drop(params.subject_alt_names.remove(0)));
    assert_eq!(verdict(misnamed).await, refused("it is not valid for the name site.test"));
}

#[tokio::test]
async fn r7_a_certificate_with_a_crl_address_and_no_ocsp_one_is_judged_as_over_tcp() {
    let point = CrlDistributionPoint { uris: vec!["http://crl.invalid/1.crl".into()] };
    assert_eq!(
        verdict(identity(|params| params.crl_distribution_points = vec![point])).await,
        Ok(())
    );
}

#[tokio::test]
async fn a_self_signed_authority_may_serve_only_if_it_is_the_root_and_in_date_and_rightly_named() {
    let own = |name: &str, year| {
        let (mut params, key) =
            (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        (params.is_ca, params.not_after) =
            (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(year, 1, 1));
        let certificate = params.self_signed(&key).unwrap();
        Identity { root: certificate.pem(), certificate: certificate.der().clone(), key }
    };
    assert_eq!(verdict(own(HOST, 4000)).await, Ok(()));
    assert_eq!(verdict(own(HOST, 2001)).await, refused("it has expired"));
    assert_eq!(verdict(own("x", 4000)).await, refused("it is not valid for the name site.test"));
    let twin = Identity { root: own(HOST, 4000).root, ..own(HOST, 4000) };
    assert_eq!(verdict(twin).await, refused("it is not signed by a trusted authority"));
}

#[tokio::test]
async fn roots_are_read_however_they_were_saved() {
    let Identity { root, certificate, .. } = identity(|_| {});
    let accepts = |file: &[u8]| Client::builder().root_certificates(file).build().is_ok();
    let pasted = format!("\u{feff}Our root:\r\n\r\n  {}", root.replace('\n', " \r\n  "));
    assert!(accepts(pasted.as_bytes()) && accepts(root.trim().as_bytes()) && accepts(&certificate));
    let key = KeyPair::generate().unwrap().serialize_pem();
    assert!(!accepts(b"") && !accepts(key.as_bytes()) && !accepts(&root.as_bytes()[..200]));
}

#[derive(Default)]
pub(crate) struct Pinner {
    pub(crate) revoked: AtomicBool,
    asked: AtomicUsize,
}

impl Verifier for Pinner {
    fn verify(&self, host: &str, chain: &[&[u8]]) -> Result<(), String> {
        assert_eq!((host, chain.len()), (HOST, 1));
        self.asked.fetch_add(1, SeqCst);
        if self.revoked.load(SeqCst) { Err("the pin does not match".into()) } else { Ok(()) }
    }
}

#[tokio::test]
async fn a_hosts_verifier_is_asked_again_before_a_session_is_resumed() {
    for mode in [Mode::Http3Only, Mode::TcpOnly] {
        let (server, pinner) = (Server::start().await, Arc::new(Pinner::default()));
        let (client, url) =
            (server.builder(mode).verifier(pinner.clone()).build().unwrap(), server.url("/file/1"));
        get(&client, &url).await.unwrap();
        get(&client, &url).await.unwrap();
        let (_, resumed) = get(&client.unpooled(), &url).await.unwrap();
        assert_eq!((resumed.zero_rtt, pinner.asked.load(SeqCst)), (mode == Mode::Http3Only, 2));

        pinner.revoked.store(true, SeqCst);
        let error = get(&client.unpooled(), &url).await.unwrap_err();
        assert_eq!(Err(error.to_string()), refused("the pin does not match"));
        assert_eq!(server.script().seen.len(), 3, "not even 0-RTT was sent");
    }
}

/// Keeps its verdict on `other.test` until it is told what that is.
struct Slow {
    asked: tokio::sync::Notify,
    verdicts: Mutex<mpsc::Receiver<Result<(), String>>>,
}

impl Verifier for Slow {
    fn verify(&self, host: &str, _: &[&[u8]]) -> Result<(), String> {
        if host == HOST {
            return Ok(());
        }
        self.asked.notify_one();
        self.verdicts.lock().unwrap().recv_timeout(Duration::from_secs(60)).unwrap()
    }
}

#[tokio::test]
async fn a_slow_verifier_holds_up_only_its_own_connection_which_sends_nothing_meanwhile() {
    for mode in [Mode::Http3Only, Mode::TcpOnly] {
        for verdict in [Ok(()), Err("no".to_owned())] {
            let (server, (tell, verdicts)) = (Server::start().await, mpsc::channel());
            let slow = Arc::new(Slow { asked: Default::default(), verdicts: verdicts.into() });
            let client = server.builder(mode).verifier(slow.clone()).build().unwrap();
            let other = server.url("/file/2").replace(HOST, "other.test");
            let (outcome, ()) = tokio::join!(get(&client, &other), async {
                slow.asked.notified().await;
                get(&client, &server.url("/file/1000000")).await.unwrap();
                assert_eq!(server.script().seen.len(), 1);
                tell.send(verdict.clone()).unwrap();
            });
            let expected = verdict.map_err(|_| ErrorKind::Certificate);
            assert_eq!(outcome.map(drop).map_err(|error| error.kind()), expected);
            assert_eq!(server.script().seen.len(), 1 + usize::from(expected.is_ok()));
        }
    }
}

#[tokio::test]
async fn a_request_whose_0_rtt_is_refused_is_not_sent_again_to_an_untrusted_server() {
    let (trusted, untrusted) = (Server::start().await, Server::start().await);
    let client = trusted.client(Mode::Http3Only);
    for _ in 0..2 {
        get(&client, &trusted.url("/file/1")).await.unwrap();
    }
    // Tickets go by the name, whatever the port.
    let error = get(&client, &untrusted.url("/file/1")).await.unwrap_err();
    assert!(error.to_string().contains("bad certificate"), "{error}");
    get(&client, &trusted.url("/file/1000000")).await.unwrap();
    assert!(untrusted.script().connections[0] > 0 && untrusted.script().seen.is_empty());
}
