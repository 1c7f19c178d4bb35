//! Two well-behaved ends.

use bytes::Bytes;
use fulmar_h3::{Code, Error, Event, NotEarly, Part, Priority, RequestId};
use fulmar_transport::{Dir, Side, StreamEvent};
use http::{HeaderMap, HeaderValue, Request};

use crate::memory::{End, FIELD_LIMIT, request, response};

const WHOLE: usize = usize::MAX;

fn pair() -> (End, End) {
    (End::connected(Side::Client), End::connected(Side::Server))
}

fn send(client: &mut End, request: &Request<()>) -> RequestId {
    let id = client.h3().send_request(request).unwrap();
    client.h3().finish(id).unwrap();
    id
}

/// One request, as the client and the server know it.
fn deliver(client: &mut End, server: &mut End, request: &Request<()>) -> (RequestId, RequestId) {
    let id = client.h3().send_request(request).unwrap();
    client.send_to(server, WHOLE);
    (id, server.requests()[0].0)
}

#[test]
fn every_part_of_an_exchange_arrives_however_the_bytes_are_cut() {
    for piece in [1, 2, 3, 7, WHOLE] {
        let (mut client, mut server) = pair();
        let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), HeaderValue::from(7))]);
        let mut post = request("POST", "/a?b=c");
        post.headers_mut().insert("x-long", "v".repeat(300).parse().unwrap());
        post.headers_mut().insert("connection", HeaderValue::from_static("close"));
        let asked = client.h3().send_request(&post).unwrap();
        client.h3().send_data(asked, "up".into()).unwrap();
        client.h3().send_trailers(asked, &trailers).unwrap();
        client.send_to(&mut server, piece);

        let (id, head) = server.requests().remove(0);
        post.headers_mut().remove("connection");
        assert_eq!((head.method(), head.uri()), (post.method(), post.uri()));
        assert_eq!(head.headers(), post.headers());
        assert_eq!(server.read(id).unwrap(), r#"up<{"sum": "7"}><end>"#);
        for status in [100, 103, 200] {
            server.h3().send_response(id, &response(status)).unwrap();
        }
        server.h3().send_data(id, "down".into()).unwrap();
        server.h3().finish(id).unwrap();
        server.h3().release(id);
        assert_eq!(server.h3().active_requests(), 1, "the response isn't delivered yet");
        server.send_to(&mut client, piece);

        assert_eq!(client.read(asked).unwrap(), "<100><103><200>down<end>");
        client.h3().release(asked);
        assert_eq!((client.h3().active_requests(), server.h3().active_requests()), (0, 0));
    }
}

#[test]
fn the_least_that_remains_counts_a_response_with_no_head_as_nothing() {
    let (mut client, mut server) = pair();
    let (asked, id) = deliver(&mut client, &mut server, &request("GET", "/"));
    let mut head = response(200);
    head.headers_mut().insert("content-length", 10.into());
    server.h3().send_response(id, &head).unwrap();
    server.h3().send_data(id, "four".into()).unwrap();
    server.send_to(&mut client, WHOLE);
    client.read(asked).unwrap();
    assert_eq!(client.state.least_remaining(), 6);
    let second = send(&mut client, &request("GET", "/"));
    assert_eq!(client.state.least_remaining(), 0);
    client.h3().release(second);
    assert_eq!(client.state.least_remaining(), 6);
}

#[test]
fn a_slow_reader_holds_the_sender_back_and_the_body_is_never_copied() {
    let (mut client, mut server) = pair();
    client.quic.window = 1000;
    let (asked, id) = deliver(&mut client, &mut server, &request("PUT", "/"));
    let body = Bytes::from(vec![7; 5000]);
    client.h3().send_data(asked, body.clone()).unwrap();
    (0..9).for_each(|_| client.send_to(&mut server, WHOLE));
    assert_eq!(client.h3().is_writable(asked), Ok(false));
    client.events();

    let mut read = 0;
    for _ in 0..20 {
        while let Some(Part::Data(data)) = server.h3().read(id).unwrap() {
            assert_eq!(data.as_ptr(), body[read..].as_ptr());
            read += data.len();
        }
        client.send_to(&mut server, WHOLE);
    }
    assert_eq!(read, body.len());
    assert!(matches!(client.events()[..], [Event::Writable(_)]));
}

#[test]
fn releasing_an_unfinished_request_cancels_it_at_the_other_end() {
    let (mut client, mut server) = pair();
    let (asked, id) = deliver(&mut client, &mut server, &request("PUT", "/"));
    client.h3().release(asked);
    client.send_to(&mut server, WHOLE);
    assert_eq!(server.h3().is_writable(id), Err(Error::Stopped(Code::H3_REQUEST_CANCELLED)));

    let (asked, id) = deliver(&mut client, &mut server, &request("GET", "/"));
    server.h3().send_response(id, &response(200)).unwrap();
    server.h3().release(id);
    server.send_to(&mut client, WHOLE);
    assert_eq!(client.read(asked), Err(Error::Reset(Code::H3_REQUEST_CANCELLED)));
}

#[test]
fn an_early_reply_stops_the_upload_and_is_still_read() {
    let (mut client, mut server) = pair();
    let (asked, id) = deliver(&mut client, &mut server, &request("PUT", "/"));
    server.h3().send_response(id, &response(413)).unwrap();
    server.h3().finish(id).unwrap();
    server.h3().release(id);
    server.send_to(&mut client, WHOLE);
    assert_eq!(client.h3().send_data(asked, "x".into()), Err(Error::Stopped(Code::H3_NO_ERROR)));
    assert_eq!(client.read(asked).unwrap(), "<413><end>");
}

#[test]
fn go_away_refuses_only_what_the_server_had_not_seen() {
    let (mut client, mut server) = pair();
    let on_its_way = send(&mut client, &request("POST", "/1"));
    server.h3().announce_shutdown();
    client.send_to(&mut server, WHOLE);
    assert_eq!(server.requests().len(), 1);

    let late = send(&mut client, &request("POST", "/2"));
    server.h3().go_away();
    client.send_to(&mut server, WHOLE);
    assert!(server.requests().is_empty());
    assert_eq!(server.quic.stream(4).reset, Some(Code::H3_REQUEST_REJECTED));

    server.send_to(&mut client, WHOLE);
    assert_eq!(client.events().iter().filter(|e| matches!(e, Event::GoAway)).count(), 1);
    assert_eq!(client.read(on_its_way).unwrap(), "");
    assert_eq!(client.read(late), Err(Error::Unprocessed));
    assert_eq!(client.h3().send_request(&request("GET", "/")), Err(Error::Unprocessed));
}

#[test]
fn a_closed_connection_keeps_what_arrived_and_tells_sent_from_unsent() {
    let (mut client, mut server) = pair();
    client.quic.may_open[0] = 2;
    let [answered, sent, unsent] = [(); 3].map(|()| send(&mut client, &request("POST", "/")));
    client.send_to(&mut server, WHOLE);
    let id = server.requests()[0].0;
    server.h3().send_response(id, &response(200)).unwrap();
    server.h3().finish(id).unwrap();
    server.send_to(&mut client, WHOLE);
    client.h3().handle_closed();
    assert_eq!(client.read(answered).unwrap(), "<200><end>");
    assert_eq!(client.read(sent), Err(Error::ConnectionClosed));
    assert_eq!(client.read(unsent), Err(Error::Unprocessed));
}

#[test]
fn requests_past_the_stream_limit_wait_their_turn() {
    let (mut client, mut server) = pair();
    client.quic.may_open[0] = 0;
    let ids = ["/1", "/2", "/3"].map(|path| send(&mut client, &request("GET", path)));
    client.h3().release(ids[1]);
    assert_eq!(client.h3().waiting_requests(), 2);
    client.quic.may_open[0] = 9;
    client.h3().handle_stream(StreamEvent::Available(Dir::Bi));
    client.send_to(&mut server, WHOLE);
    assert_eq!(paths(&mut server), ["/1", "/3"]);
}

fn paths(server: &mut End) -> Vec<String> {
    server.requests().iter().map(|(_, head)| head.uri().path().to_owned()).collect()
}

#[test]
fn only_safe_requests_go_early_and_all_go_again_after_a_rejection() {
    let mut client = End::new(Side::Client);
    client.quic.offer = Some(1);
    client.quic.window = 100;
    let mut held = request("GET", "/held");
    held.extensions_mut().insert(NotEarly);
    send(&mut client, &request("POST", "/post"));
    send(&mut client, &held);
    let early = client.h3().send_request(&request("GET", "/early")).unwrap();
    client.h3().send_data(early, "x".repeat(150).into()).unwrap();
    client.h3().finish(early).unwrap();

    let mut first = End::new(Side::Server);
    client.send_to(&mut first, WHOLE);
    let seen = first.requests();
    assert_eq!(seen.len(), 1);
    assert!(first.h3().is_early(seen[0].0) && client.h3().is_early(early));

    client.quic.streams.clear();
    client.quic.opened = [0; 2];
    client.quic.window = WHOLE;
    client.h3().handle_connected(true);
    let mut server = End::connected(Side::Server);
    client.send_to(&mut server, WHOLE);
    let seen = server.requests();
    assert_eq!(
        seen.iter().map(|r| r.1.uri().path()).collect::<Vec<_>>(),
        ["/post", "/held", "/early"]
    );
    assert_eq!(server.read(seen[2].0).unwrap(), "x".repeat(150) + "<end>");
    assert!(!server.h3().is_early(seen[2].0) && !client.h3().is_early(early));
    assert_eq!(server.quic.peer_offer, Some(Some(1)));
}

#[test]
fn a_peer_that_offers_no_repair_is_reported_as_such() {
    let (mut client, mut server) = pair();
    assert_eq!(server.quic.peer_offer, None);
    client.send_to(&mut server, 1);
    assert_eq!(server.quic.peer_offer, Some(None));
}

#[test]
fn priorities_come_from_the_header_the_response_and_updates() {
    // The low bits of a rank order the messages of one urgency.
    let urgency = |end: &mut End, stream| {
        let (rank, incremental) = end.quic.stream(stream).priority;
        (rank >> 16, incremental)
    };
    let (mut client, mut server) = pair();
    let mut urgent = request("GET", "/");
    urgent.headers_mut().insert("priority", HeaderValue::from_static("u=1"));
    let (asked, id) = deliver(&mut client, &mut server, &urgent);
    let mut head = response(200);
    head.headers_mut().insert("priority", HeaderValue::from_static("i"));
    server.h3().send_response(id, &head).unwrap();
    assert_eq!(urgency(&mut server, 0), (2, true));

    client.h3().set_priority(asked, Priority::new(7, false));
    client.send_to(&mut server, WHOLE);
    assert_eq!(urgency(&mut server, 0), (-4, false));

    // The control stream is delivered before stream 4, so this update overtakes its request.
    let asked = client.h3().send_request(&urgent).unwrap();
    client.h3().set_priority(asked, Priority::new(5, false));
    client.send_to(&mut server, WHOLE);
    let id = server.requests()[0].0;
    server.h3().send_response(id, &response(200)).unwrap();
    assert_eq!(urgency(&mut server, 4), (-2, false));
}

#[test]
fn room_in_a_full_connection_goes_by_priority_and_otherwise_in_turn() {
    for (fields, order) in
        [(["i", "i"], "0101"), (["u=5", "u=1"], "1111"), (["u=3", "u=3"], "0000")]
    {
        let (mut client, mut server) = pair();
        let ids = fields.map(|field| {
            let mut head = request("GET", "/");
            head.headers_mut().insert("priority", HeaderValue::from_static(field));
            let id = deliver(&mut client, &mut server, &head).1;
            server.h3().send_response(id, &response(200)).unwrap();
            id
        });
        server.quic.credit = 0;
        ids.iter().for_each(|&id| server.h3().send_data(id, "12345678".into()).unwrap());
        let served = (0..4).map(|_| {
            server.quic.credit = 10;
            server.h3().handle_stream(StreamEvent::Writable(fulmar_transport::StreamId(4)));
            let [Event::Writable(id)] = server.events()[..] else { panic!("one chunk fits") };
            server.h3().send_data(id, "12345678".into()).unwrap();
            if id == ids[0] { '0' } else { '1' }
        });
        assert_eq!(served.collect::<String>(), order, "{fields:?}");
    }
}

/// Answers a request with this `priority` by `length` bytes.
fn answer(client: &mut End, server: &mut End, priority: &str, length: usize) -> RequestId {
    let mut head = request("GET", "/");
    if !priority.is_empty() {
        head.headers_mut().insert("priority", priority.parse().unwrap());
    }
    let id = deliver(client, server, &head).1;
    server.h3().send_response(id, &response(200)).unwrap();
    server.h3().send_data(id, vec![0; length].into()).unwrap();
    id
}

#[test]
fn a_short_response_overtakes_only_those_of_its_own_urgency() {
    let (mut client, mut server) = pair();
    let first_to_last = [("u=2, i", 99_000), ("", 1), ("i", 9000), ("", 99_000), ("u=4, i", 1)];
    let ranks = first_to_last.into_iter().zip(0..).map(|((priority, length), nth)| {
        answer(&mut client, &mut server, priority, length);
        server.quic.stream(4 * nth).priority.0
    });
    assert!(ranks.is_sorted_by(|earlier, later| earlier > later));

    // Those that asked to go one after another still do.
    answer(&mut client, &mut server, "u=3", 99_000);
    answer(&mut client, &mut server, "u=3", 1);
    assert_eq!([20, 24].map(|stream| server.quic.stream(stream).priority), [(0, false); 2]);
}

#[test]
fn new_flow_credit_goes_to_a_short_response_first() {
    let (mut client, mut server) = pair();
    server.quic.credit = 0;
    answer(&mut client, &mut server, "", 99_000);
    let short = answer(&mut client, &mut server, "", 2000);
    server.quic.credit = 3000;
    server.h3().handle_stream(StreamEvent::Writable(fulmar_transport::StreamId(0)));
    assert_eq!(server.h3().is_writable(short), Ok(true));
}

#[test]
fn a_body_given_in_one_piece_takes_turns_with_later_ones() {
    let (mut client, mut server) = pair();
    server.quic.credit = 0;
    let ids = [5_000_000, 20_000, 20_000].map(|size| answer(&mut client, &mut server, "", size));
    for _ in 0..12 {
        server.quic.credit = 8000;
        server.h3().handle_stream(StreamEvent::Writable(fulmar_transport::StreamId(0)));
    }
    assert_eq!(ids.map(|id| server.h3().is_writable(id).unwrap()), [false, true, true]);
}

#[test]
fn large_headers_get_431_or_are_not_sent_once_the_limit_is_known() {
    let (mut client, mut server) = pair();
    let mut large = request("GET", "/");
    large.headers_mut().insert("x", "0".repeat(5000).parse().unwrap());
    let asked = send(&mut client, &large);
    client.send_to(&mut server, WHOLE);
    assert!(server.requests().is_empty());
    server.send_to(&mut client, WHOLE);
    assert_eq!(client.read(asked).unwrap(), "<431><end>");
    assert_eq!(client.h3().send_request(&large), Err(Error::FieldsTooLarge(FIELD_LIMIT)));
}

#[test]
fn an_upload_is_delivered_only_once_its_end_is_acknowledged() {
    let (mut client, mut server) = pair();
    let id = client.h3().send_request(&request("POST", "/")).unwrap();
    client.h3().send_data(id, "up".into()).unwrap();
    client.send_to(&mut server, WHOLE);
    assert!(!client.h3().is_delivered(id), "more of the body is to come");
    client.h3().finish(id).unwrap();
    assert!(!client.h3().is_delivered(id));
    client.send_to(&mut server, WHOLE);
    assert!(client.h3().is_delivered(id));
}
