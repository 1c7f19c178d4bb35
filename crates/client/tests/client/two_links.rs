//! A client whose second link is another address on loopback, and whose first can be cut.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use fulmar::{
    Client, Interface, Metered, Mode, Multipath, Network, NetworkKind, Protocol, Record, Resolver,
    Resolving, Why,
};

use crate::pages::{content, get};
use crate::server::Server;

const SIZE: usize = 200_000;

/// Counts the sockets that are open on it.
#[derive(Default)]
struct Cellular(AtomicIsize);

impl Interface for Cellular {
    fn bind(&self, socket: BorrowedFd<'_>, remote: SocketAddr) -> io::Result<()> {
        self.0.fetch_add(1, Relaxed);
        fulmar_net::Named("127.0.0.2".into()).bind(socket, remote)
    }

    fn release(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

fn two_links(server: &Server, mode: Mode, use_of: Multipath) -> (Client, Arc<Cellular>) {
    let cellular = Arc::new(Cellular::default());
    let metered = Metered::new(cellular.clone(), use_of, u64::MAX);
    (server.builder(mode).interface("127.0.0.1").multipath(metered).build().unwrap(), cellular)
}

async fn fetch(client: &Client, server: &Server) -> Record {
    let (body, record) = get(client, &server.url(&format!("/file/{SIZE}"))).await.unwrap();
    assert_eq!(body, content(0, SIZE));
    record
}

async fn fails_in_a_second(client: &Client, server: &Server) -> bool {
    let request = http::Request::get(server.url("/file/9")).body(()).unwrap();
    let options = client.defaults().timeout(Some(std::time::Duration::from_secs(1)));
    client.send_with(request, options).await.is_err()
}

#[tokio::test]
async fn the_metered_link_stands_in_for_a_dead_one_and_is_let_go_when_that_returns() {
    for accepts in [true, false] {
        let config = fulmar_transport::Config::default().accept_multipath(accepts);
        let server = Server::configured(crate::server::identity(|_| {}), config).await;
        let (client, cellular) = two_links(&server, Mode::Http3Only, Multipath::Handover);
        fetch(&client, &server).await;
        let (before, connections) = (client.metered_bytes(), server.script().connections);
        server.script().first_link_dead = [true; 2];
        let record = fetch(&client, &server).await;
        assert_eq!((record.multipath, record.attempts), (Some(Multipath::Handover), 1));
        assert!(record.metered_bytes > SIZE as u64, "{record:?}");
        assert!(client.metered_bytes() > before + SIZE as u64);
        assert_eq!(server.script().connections[0], connections[0]);

        server.script().first_link_dead = [false; 2];
        while fetch(&client, &server).await.metered_bytes > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        server.until(|_| cellular.0.load(Relaxed) == 0).await;
    }
}

#[tokio::test]
async fn either_protocol_connects_by_it_when_the_first_link_is_dead_from_the_start() {
    for (mode, protocol) in [(Mode::Http3Only, Protocol::Http3), (Mode::TcpOnly, Protocol::Http2)] {
        let server = Server::start().await;
        server.script().first_link_dead = [true; 2];
        let (client, cellular) = two_links(&server, mode, Multipath::Handover);
        let record = fetch(&client, &server).await;
        assert_eq!(record.protocol, Some(protocol));
        assert!((SIZE as u64..client.metered_bytes()).contains(&record.metered_bytes));
        client.close().await;
        server.until(|_| cellular.0.load(Relaxed) == 0).await;
    }
}

#[tokio::test]
async fn it_is_not_used_past_the_budget_around_a_vpn_or_against_the_policy() {
    let off = br#"{"version": 1, "rules": [{"arms": [{"arm": "http3", "percent": 100, "multipath": "Off"}]}]}"#;
    let bars: [&dyn Fn(&Client); 3] = [
        &|client| client.set_metered_budget(client.metered_bytes()),
        &|client| client.network_changed(Network::new(NetworkKind::Vpn, "")),
        &|client| client.set_policy(off).unwrap(),
    ];
    for bar in bars {
        let server = Server::start().await;
        let (client, _) = two_links(&server, Mode::Http3, Multipath::Handover);
        bar(&client);
        assert_eq!(fetch(&client, &server).await.multipath, None);
        server.script().first_link_dead = [true; 2];
        server.kill();
        assert!(fails_in_a_second(&client, &server).await);
        assert_eq!(client.metered_bytes(), 0);
    }
}

#[tokio::test]
async fn a_body_stops_where_the_budget_ends() {
    for mode in [Mode::Http3Only, Mode::TcpOnly] {
        let server = Server::start().await;
        server.script().first_link_dead = [true; 2];
        let (client, cellular) = two_links(&server, mode, Multipath::Handover);
        client.set_metered_budget(100_000);
        let url = server.url("/file/9000000");
        tokio::select! {
            fetched = get(&client, &url) => assert!(fetched.is_err()),
            () = server.until(|_| client.metered_bytes() >= 100_000 && cellular.0.load(Relaxed) == 0) => {}
        }
        assert!(client.metered_bytes() < 1_000_000, "{}", client.metered_bytes());
    }
}

#[tokio::test]
async fn a_data_saver_on_either_link_allows_only_handover() {
    let server = Server::start().await;
    for save in [Client::set_data_saver, Client::set_metered_data_saver] {
        let (client, _) = two_links(&server, Mode::Http3Only, Multipath::Aggregate);
        assert_eq!(fetch(&client, &server).await.multipath, Some(Multipath::Aggregate));
        save(&client, true);
        assert_eq!(fetch(&client, &server).await.multipath, Some(Multipath::Handover));
    }
}

#[tokio::test]
async fn a_network_that_only_blocks_udp_gets_its_traffic_back_over_tcp() {
    let server = Server::start().await;
    let (client, _) = two_links(&server, Mode::Http3, Multipath::Interactive);
    while fetch(&client, &server).await.protocol != Some(Protocol::Http3) {}
    server.script().first_link_dead = [true, false];
    for _ in 0..100 {
        if fetch(&client, &server).await.why == Some(Why::Broken) {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    panic!("it stayed on the metered link");
}

#[tokio::test]
async fn an_outage_that_ends_is_not_taken_for_blocked_udp() {
    let outage = async |accepts| {
        let config = fulmar_transport::Config::default().accept_multipath(accepts);
        let server = Server::configured(crate::server::identity(|_| {}), config).await;
        let (client, _) = two_links(&server, Mode::Http3, Multipath::Handover);
        while fetch(&client, &server).await.protocol != Some(Protocol::Http3) {}
        server.script().first_link_dead = [true, false];
        fetch(&client, &server).await;
        server.script().first_link_dead = [false; 2];
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        assert_eq!(fetch(&client, &server).await.protocol, Some(Protocol::Http3));
    };
    tokio::join!(outage(true), outage(false));
}

#[tokio::test]
async fn a_name_is_looked_up_on_the_metered_link_if_the_first_gives_no_answer() {
    struct OnlyMetered;
    impl Resolver for OnlyMetered {
        fn resolve(&self, _: &str, _: u16) -> Resolving {
            Box::pin(std::future::pending())
        }

        fn resolve_metered(&self, _: &str, _: u16) -> Option<Resolving> {
            Some(Box::pin(async { Ok(vec![Ipv4Addr::LOCALHOST.into()].into()) }))
        }
    }
    let server = Server::start().await;
    let client = Client::builder()
        .root_certificates(server.root.as_bytes())
        .resolver(Arc::new(OnlyMetered))
        .multipath(Metered::named("127.0.0.2", Multipath::Handover, u64::MAX));
    fetch(&client.build().unwrap(), &server).await;
}
