//! A peer that breaks the rules gets the RFC's error code.

use fulmar_h3::{Code, Error, RequestId};
use fulmar_transport::{Side, StreamEvent, StreamId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::memory::{End, frame, headers, request};

const GET: &str = ":method=GET :scheme=https :authority=a :path=/";

fn server_reads(bytes: Vec<u8>) -> (End, Option<Result<String, Error>>) {
    let mut server = End::connected(Side::Server);
    server.feed(0, bytes, true);
    let read = server.requests().first().map(|&(id, _)| server.read(id));
    (server, read)
}

fn client_reads(method: &str, bytes: Vec<u8>) -> (End, Result<String, Error>) {
    let mut client = End::connected(Side::Client);
    let id: RequestId = client.h3().send_request(&request(method, "/")).unwrap();
    client.feed(0, bytes, true);
    let read = client.read(id);
    (client, read)
}

#[test]
fn a_malformed_request_costs_its_stream_and_never_reaches_the_application() {
    let extra = [
        "Upper=1",
        "a\"b=1",
        "=1",
        "x=a\r\nb",
        "x=a\0",
        "connection=close",
        "transfer-encoding=chunked",
        "te=gzip",
        "host=b",
        "host=a host=a",
        ":status=200",
        ":protocol=websocket",
        ":path=/",
        "content-length=1",
        "content-length=+0",
        "content-length=0 content-length=1",
    ];
    let whole = [
        ":scheme=https :authority=a :path=/",
        ":method=GET :authority=a :path=/",
        ":method=GET :scheme=https :path=/",
        ":method=GET :scheme=https :authority=a",
        ":method=GET :scheme=https :authority=a :path=",
        ":method=GET :scheme=https :authority=a :path=x",
        ":method=GET :scheme=https :authority=a :path=*",
        ":method=GET :scheme=https :authority=a :path=/a#b",
        ":method=GET :scheme=https :authority=a :path=/a\nb",
        ":method=GET :scheme=https :authority= :path=/",
        ":method=GET :scheme=https :authority=u@a :path=/",
        ":method=GET :scheme=https :authority=a x=1 :path=/",
        ":method=CONNECT :authority=a:1 :path=/",
    ];
    for fields in extra.map(|e| format!("{GET} {e}")).into_iter().chain(whole.map(String::from)) {
        let (mut server, read) = server_reads(headers(&fields));
        assert_eq!(read, None, "{fields:?}");
        assert_eq!(server.quic.stream(0).reset, Some(Code::H3_MESSAGE_ERROR), "{fields:?}");
        assert_eq!((server.quic.closed, server.h3().active_requests()), (None, 0));
    }
}

#[test]
fn unusual_requests_that_are_well_formed_are_taken() {
    for fields in [
        ":method=OPTIONS :scheme=https :authority=a :path=*",
        ":method=CONNECT :authority=a:1",
        ":method=GET :scheme=https :path=/ host=a te=trailers",
        ":path=//x :authority=A :scheme=https :method=GET host=a content-length=0 content-length=0",
    ] {
        assert_eq!(server_reads(headers(fields)).1, Some(Ok("<end>".into())), "{fields}");
    }
}

#[test]
fn a_body_must_be_as_long_as_it_said() {
    for body in ["a", "abc"] {
        let message = |head: &str| [headers(head), frame(0, body.as_bytes())].concat();
        let (mut server, read) = server_reads(message(&format!("{GET} content-length=2")));
        assert!(matches!(read, Some(Err(Error::Malformed(_)))));
        assert_eq!(server.quic.stream(0).reset, Some(Code::H3_MESSAGE_ERROR));
        let (_, read) = client_reads("GET", message(":status=200 content-length=2"));
        assert!(matches!(read, Err(Error::Malformed(_))));
    }
    for (method, status) in [("HEAD", 200), ("GET", 204), ("GET", 304)] {
        let head = headers(&format!(":status={status} content-length=4000"));
        assert_eq!(client_reads(method, head).1, Ok(format!("<{status}><end>")));
    }
}

#[test]
fn a_malformed_response_is_an_error() {
    let heads = ["x=1", ":status=20", ":status=101", ":status=103", ":status=200 :path=/"];
    let trailers = [headers(":status=200"), headers(":status=200")].concat();
    for bytes in heads.map(headers).into_iter().chain([vec![], trailers]) {
        let (mut client, read) = client_reads("GET", bytes);
        assert!(matches!(read, Err(Error::Malformed(_))));
        assert_eq!(client.quic.stream(0).stop, Some(Code::H3_MESSAGE_ERROR));
    }
}

#[test]
fn a_stream_with_no_request_is_incomplete() {
    assert_eq!(server_reads(vec![]).0.quic.stream(0).reset, Some(Code::H3_REQUEST_INCOMPLETE));
}

#[test]
fn bad_framing_on_a_request_stream_closes_the_connection() {
    let after_head = |bytes: &[u8]| [&headers(GET), bytes].concat();
    for (bytes, code) in [
        (frame(0, b"x"), Code::H3_FRAME_UNEXPECTED),
        (after_head(&[headers("a=1"), frame(0, b"x")].concat()), Code::H3_FRAME_UNEXPECTED),
        (after_head(&[headers("a=1"), headers("a=1")].concat()), Code::H3_FRAME_UNEXPECTED),
        (after_head(&frame(4, b"")), Code::H3_FRAME_UNEXPECTED),
        (after_head(&frame(5, b"\0")), Code::H3_FRAME_UNEXPECTED),
        (after_head(&frame(6, b"")), Code::H3_FRAME_UNEXPECTED),
        (after_head(&[0, 5, b'x']), Code::H3_FRAME_ERROR),
        (after_head(&[0]), Code::H3_FRAME_ERROR),
        (after_head(&[0x40]), Code::H3_FRAME_ERROR),
        (frame(1, &[]), Code::QPACK_DECOMPRESSION_FAILED),
        (frame(1, &[1, 0]), Code::QPACK_DECOMPRESSION_FAILED),
        (frame(1, &[0, 0, 0x80]), Code::QPACK_DECOMPRESSION_FAILED),
        (frame(1, &[0, 0, 0xff, 36]), Code::QPACK_DECOMPRESSION_FAILED),
        (frame(1, &[0, 0, 0x51, 9, b'/']), Code::QPACK_DECOMPRESSION_FAILED),
    ] {
        assert_eq!(server_reads(bytes.clone()).0.quic.closed, Some(code), "{bytes:x?}");
    }
    assert_eq!(client_reads("GET", frame(5, b"\0")).0.quic.closed, Some(Code::H3_ID_ERROR));
}

#[test]
fn faults_on_one_way_streams_close_the_connection() {
    use Side::{Client, Server};
    let control = |frames: &[Vec<u8>]| [vec![0], frame(4, b""), frames.concat()].concat();
    let settings = |payload: &[u8]| [vec![0], frame(4, payload)].concat();
    let update = |id| vec![0x80, 0x0f, 0x07, 0x00, 1, id];
    for (side, bytes, code) in [
        (Server, vec![0, 7, 1, 0], Code::H3_MISSING_SETTINGS),
        (Server, vec![0, 0x21, 0], Code::H3_MISSING_SETTINGS),
        (Server, settings(&[6, 1, 6, 1]), Code::H3_SETTINGS_ERROR),
        (Server, settings(&[2, 0]), Code::H3_SETTINGS_ERROR),
        (Server, settings(&[6]), Code::H3_FRAME_ERROR),
        (Server, settings(&[0; 5000]), Code::H3_EXCESSIVE_LOAD),
        (Server, control(&[frame(4, b"")]), Code::H3_FRAME_UNEXPECTED),
        (Server, control(&[frame(0, b"")]), Code::H3_FRAME_UNEXPECTED),
        (Server, control(&[frame(8, b"")]), Code::H3_FRAME_UNEXPECTED),
        (Server, control(&[frame(3, &[0])]), Code::H3_ID_ERROR),
        (Server, control(&[frame(13, &[5]), frame(13, &[4])]), Code::H3_ID_ERROR),
        (Server, control(&[update(2)]), Code::H3_ID_ERROR),
        (Server, vec![1], Code::H3_STREAM_CREATION_ERROR),
        (Server, vec![2, 0x21], Code::QPACK_ENCODER_STREAM_ERROR),
        (Server, vec![3, 0x80], Code::QPACK_DECODER_STREAM_ERROR),
        (Client, vec![1], Code::H3_ID_ERROR),
        (Client, control(&[frame(13, &[0])]), Code::H3_FRAME_UNEXPECTED),
        (Client, control(&[update(0)]), Code::H3_FRAME_UNEXPECTED),
        (Client, control(&[frame(7, &[1])]), Code::H3_ID_ERROR),
        (Client, control(&[frame(7, &[4]), frame(7, &[8])]), Code::H3_ID_ERROR),
        (Client, control(&[frame(7, &[0, 0])]), Code::H3_FRAME_ERROR),
    ] {
        let mut end = End::connected(side);
        end.feed(if side == Server { 2 } else { 3 }, bytes.clone(), false);
        assert_eq!(end.quic.closed, Some(code), "{side:?} reads {bytes:x?}");
        assert_eq!(end.state.violation().map(|violation| violation.code), Some(code));
    }
}

#[test]
fn critical_streams_come_once_and_stay_open() {
    for kind in [0, 2, 3] {
        let mut server = End::connected(Side::Server);
        server.feed(2, vec![kind], false);
        server.feed(6, vec![kind], false);
        assert_eq!(server.quic.closed, Some(Code::H3_STREAM_CREATION_ERROR));

        let mut server = End::connected(Side::Server);
        server.feed(2, vec![kind], true);
        assert_eq!(server.quic.closed, Some(Code::H3_CLOSED_CRITICAL_STREAM));
    }
    let mut server = End::connected(Side::Server);
    server.h3().handle_stream(StreamEvent::Stopped(StreamId(3), 0));
    assert_eq!(server.quic.closed, Some(Code::H3_CLOSED_CRITICAL_STREAM));

    let mut client = End::connected(Side::Client);
    client.feed(1, "", false);
    assert_eq!(client.quic.closed, Some(Code::H3_STREAM_CREATION_ERROR));
}

#[test]
fn unknown_frames_settings_and_streams_are_ignored() {
    let unknown = frame(0x21, b"whatever");
    let message =
        [&unknown[..], &headers(GET), &unknown, &frame(0, b""), &frame(0, b"x"), &unknown];
    let (mut server, read) = server_reads(message.concat());
    assert_eq!(read, Some(Ok("x<end>".into())));
    server.feed(2, [vec![0], frame(4, &[0x33, 1, 1, 9]), unknown].concat(), false);
    server.feed(6, vec![0x21, 1, 2], false);
    server.feed(10, "", true);
    server.feed(14, vec![2, 0x20], false);
    server.feed(18, vec![3, 0x44, 0x7f, 0x81, 0x01], false);
    assert_eq!(server.quic.closed, None);
    assert_eq!(server.quic.stream(6).stop, Some(Code::H3_STREAM_CREATION_ERROR));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_damaged_message_always_ends_in_a_verdict(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let damage = |head: &str| {
            let mut bytes = [headers(head), frame(0, b"body"), headers("a=1")].concat();
            edits.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            bytes
        };
        let (mut server, read) = server_reads(damage(&format!("{GET} content-length=4")));
        let stream = server.quic.stream(0);
        let refused = stream.reset.is_some() || stream.finished || server.quic.closed.is_some();
        prop_assert!(refused || read.is_some_and(|read| read.is_ok_and(|t| t.ends_with("<end>"))));
        let (_, read) = client_reads("GET", damage(":status=200 content-length=4"));
        prop_assert!(read.is_err() || read.is_ok_and(|text| text.ends_with("<end>")));
    }
}
