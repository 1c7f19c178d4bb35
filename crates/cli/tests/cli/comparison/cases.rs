//! The table.

use super::case::End::{Close, Reset, Stall};
use super::case::Manner::{AwaitsContinue, Pipelines, ReadsLast};
use super::case::Outcome::{Failed, Refused};
use super::case::{Case, case};
use crate::edge::harness::pattern;

pub(super) fn all() -> Vec<Case> {
    [
        targets(),
        requests(),
        written_requests(),
        smuggling(),
        responses(),
        written_responses(),
        ends(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Over HTTP/1.1, with this target.
fn bare(name: &'static str, escaped: &str, target: &[u8]) -> Case {
    let written = [b"GET ", target, b" HTTP/1.1\r\nhost: localhost\r\n\r\n"].concat();
    case(name).ask(format!("GET {escaped}")).written(written)
}

#[rustfmt::skip]
fn targets() -> Vec<Case> {
    vec![
        case("escapes").ask("GET /a%2Fb%20c%25%3f?d=%26&e=+"),
        case("empty segments and query").ask("GET //a//b/?"),
        case("delimiters").ask("GET /a;b=c,d:e@f!$&'()*+~?g=/?h[]=|^{}`"),
        case("a stray percent sign in a query").ask("GET /?a=100%&b=%zz"),
        case("a long target").ask(format!("GET /?{}", "a".repeat(7000))),
        // They could lead out of the route that matched.
        case("dot segments").ask("GET /a/../b").differs("h1>").differs("h2>").differs("h3>"),
        bare("JSON in a query", "/?q={%22a%22:%22%3Cb%3E%22}", br#"/?q={"a":"<b>"}"#),
        bare("bare bytes in a path", "/%3Ca%3E%60%22%7B%7D", b"/<a>`\"{}"),
        bare("UTF-8 in a target", "/%C3%A9?%C3%A9", "/é?é".as_bytes()),
        bare("Latin-1 in a target", "/%E9?%E9", b"/\xe9?\xe9"),
        bare("absolute form", "/a?b", b"https://localhost/a?b"),
        bare("absolute form with no path", "/", b"https://localhost"),
        case("bare bytes after a body").upload("POST /?%22", "GET /\"< HTTP/1.1\r\n\r\n").manner(Pipelines)
            .written("POST /?\" HTTP/1.1\r\nhost: localhost\r\ncontent-length: 20\r\n\r\nGET /\"< HTTP/1.1\r\n\r\n"),
        case("OPTIONS *").ask("OPTIONS *").written("OPTIONS * HTTP/1.1\r\nhost: localhost\r\n\r\n"),
    ]
}

#[rustfmt::skip]
fn requests() -> Vec<Case> {
    let many = |count, case: Case| (0..count).fold(case, |case, n| case.field(&format!("x-{}", n % 20), format!("{n}")));
    vec![
        case("plain"),
        case("an unknown method").upload("PROPFIND /", "<a/>"),
        case("a GET with a body").upload("GET /", "a"),
        case("a GET with a streamed body").upload("GET /", "a").streamed_up(),
        case("a DELETE with a body").upload("DELETE /", "a"),
        case("a DELETE with an empty stream").ask("DELETE /").streamed_up(),
        case("a POST of length 0").ask("POST /").field("content-length", "0"),
        case("a POST with an empty stream").ask("POST /").streamed_up(),
        case("a large upload").upload("PUT /", pattern(300_000)),
        case("a large streamed upload").upload("POST /", pattern(300_000)).streamed_up(),
        case("a request's trailers").upload("POST /", "a").field("trailer", "x-sum").trailer_up("x-sum", "1"),
        case("Expect").upload("POST /", "a").manner(AwaitsContinue),
        case("Expect, and a large body").upload("PUT /", pattern(100_000)).manner(AwaitsContinue),
        many(150, case("150 fields up")),
        many(900, case("900 fields up")).only("h1>"),
        case("a large head up").field("a", "a".repeat(7000)).field("b", "b".repeat(7000)).field("c", "c".repeat(7000)),
        (0..120).fold(case("120 cookies"), |case, n| case.field("cookie", format!("c{n}=v"))).only("h2>"),
        case("repeated fields up").field("x-a", "1").field("x-b", "2").field("x-a", "3"),
        case("odd values up").field("x-empty", "").field("x-latin", *b"caf\xe9").field("x-tab", "a\tb").field("x_low.dot", "1"),
        case("spaces around a value up").field("x-a", "a ").only("h2>"),
    ]
}

#[rustfmt::skip]
fn written_requests() -> Vec<Case> {
    let get = |name, fields: &str| case(name).written(format!("GET / HTTP/1.1\r\n{fields}\r\n\r\n"));
    let post = |name, rest: &str| case(name).upload("POST /", "abc").written(format!("POST / HTTP/1.1\r\nhost: localhost\r\n{rest}"));
    vec![
        case("HTTP/1.0").written("GET / HTTP/1.0\r\nhost: localhost\r\n\r\n"),
        case("HTTP/1.0 with no Host").written("GET / HTTP/1.0\r\n\r\n"),
        case("HTTP/1.0 and a stream").streamed_down().written("GET / HTTP/1.0\r\nhost: localhost\r\nconnection: keep-alive\r\n\r\n"),
        case("HTTP/1.0 kept alive").manner(Pipelines).written("GET / HTTP/1.0\r\nhost: localhost\r\nconnection: keep-alive\r\n\r\n"),
        case("HTTP/1.0 and a cut").written("GET / HTTP/1.0\r\nhost: localhost\r\n\r\n").streamed_down().end(Reset).outcome(Failed),
        case("bare line feeds up").written("GET / HTTP/1.1\nhost: localhost\n\n"),
        case("a blank line after a request").manner(Pipelines).written("GET / HTTP/1.1\r\nhost: localhost\r\n\r\n\r\n"),
        case("pipelining").upload("POST /", "a").manner(Pipelines).only("h1>"),
        case("a POST with no length").ask("POST /").field("content-length", "0").written("POST / HTTP/1.1\r\nhost: localhost\r\n\r\n").only(">h1"),
        get("the case of names up", "Host: localhost\r\nSOAPAction: a\r\nContent-Type: b").field("SOAPAction", "a").field("Content-Type", "b").only(">h1"),
        get("a Host with capitals, a dot and a port", "host: LocalHost.:1"),
        get("an IPv6 Host", "host: [::1]:1"),
        get("an offer of h2c", "host: localhost\r\nconnection: upgrade, http2-settings\r\nupgrade: h2c\r\nhttp2-settings: AAQAAP__").only(">h1"),
        get("TE with other codings", "host: localhost\r\nconnection: te\r\nte: deflate, gzip;q=0.3"),
        get("a WebSocket that is declined", "host: localhost\r\nconnection: upgrade\r\nupgrade: websocket").reply(403, "no").only(">h1"),
        get("a WebSocket", "host: localhost\r\nconnection: keep-alive, Upgrade\r\nupgrade: WebSocket").reply(101, "hello").end(Close)
            .answered("HTTP/1.1 101 Go\r\nconnection: Upgrade\r\nupgrade: WebSocket\r\n\r\nhello"),
        case("another upgrade").ask("POST /").field("upgrade", "SPDY/3.1").reply(101, "hello").end(Close)
            .written("POST / HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: SPDY/3.1\r\ncontent-length: 0\r\n\r\n")
            .answered("HTTP/1.1 101 Go\r\nconnection: Upgrade\r\nupgrade: SPDY/3.1\r\n\r\nhello"),
        post("a padded length up", "content-length:  003 \r\n\r\nabc"),
        post("a length twice up", "content-length: 3\r\ncontent-length: 3\r\n\r\nabc"),
        post("chunk extensions up", "transfer-encoding: Chunked\r\n\r\n01;a=\"b\"\r\na\r\n2 \r\nbc\r\n0;c\r\nx: y\r\n\r\n"),
        post("Connection names the length", "connection: content-length\r\ncontent-length: 3\r\n\r\nabc"),
    ]
}

#[rustfmt::skip]
fn smuggling() -> Vec<Case> {
    let post = |name, rest: &str| case(name).outcome(Refused).written(format!("POST / HTTP/1.1\r\nhost: localhost\r\n{rest}"));
    vec![
        post("two lengths up", "content-length: 0\r\ncontent-length: 3\r\n\r\nabc"),
        post("a signed length", "content-length: +3\r\n\r\nabc"),
        post("a space before a colon up", "transfer-encoding : chunked\r\n\r\n0\r\n\r\n"),
        post("a folded line up", "transfer-encoding:\r\n chunked\r\n\r\n0\r\n\r\n"),
        post("a coding under chunks up", "transfer-encoding: gzip, chunked\r\n\r\n1\r\na\r\n0\r\n\r\n"),
        post("chunks twice", "transfer-encoding: chunked\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n"),
        post("a line feed in a chunk's line", "transfer-encoding: chunked\r\n\r\n1;\nx\r\na\r\n0\r\n\r\n"),
        post("a chunk that overruns", "transfer-encoding: chunked\r\n\r\n1\r\nabc\r\n0\r\n\r\n"),
        case("a switch to h2c").written("GET / HTTP/1.1\r\nhost: localhost\r\nconnection: upgrade\r\nupgrade: websocket, h2c\r\n\r\n")
            .answered("HTTP/1.1 101 Go\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n").end(Close).outcome(Failed),
    ]
}

#[rustfmt::skip]
fn responses() -> Vec<Case> {
    let many = |count, case: Case| (0..count).fold(case, |case, n| case.gives("set-cookie", format!("c{n}=v")));
    vec![
        case("a large download").reply(200, pattern(300_000)),
        case("a large streamed download").reply(200, pattern(300_000)).streamed_down(),
        case("a length of 0").reply(200, "").gives("content-length", "0"),
        case("an empty stream").reply(200, "").streamed_down(),
        case("HEAD with a length").ask("HEAD /").reply(200, "").gives("content-length", "5000000000"),
        case("204").reply(204, ""),
        case("205").reply(205, "").gives("content-length", "0"),
        case("304").reply(304, "").gives("etag", "\"a\""),
        case("a range").field("range", "bytes=1-2").reply(206, "el").gives("content-range", "bytes 1-2/5"),
        case("a redirect").reply(302, "moved").gives("location", "/caf\u{e9} b"),
        case("status 999").reply(999, "no"),
        case("an unknown content coding").gives("content-encoding", "mystery"),
        case("a response's trailers").field("te", "trailers").gives("trailer", "x-sum").trailer_down("x-sum", "1"),
        // Hyper's HTTP/1.1 server sends only trailers that were announced, and no 1xx but 100.
        case("trailers with no notice").field("te", "trailers").trailer_down("grpc-status", "0").differs("h1>"),
        case("early hints").interim(103).optional("h1>"),
        case("several interim responses").interim(102).interim(103).interim(103).optional("h1>"),
        many(150, case("150 fields down")),
        many(1000, case("1,000 fields down")).only("h1>h1"),
        case("a large head down").gives("a", "a".repeat(20_000)).gives("b", "b".repeat(20_000)),
        case("odd values down").gives("x-empty", "").gives("x-latin", *b"caf\xe9").gives("x-tab", "a\tb").gives("x_low.dot", "1"),
        case("spaces around a value down").gives("x-a", " a "),
    ]
}

#[rustfmt::skip]
fn written_responses() -> Vec<Case> {
    let ok = |name, rest: &str| case(name).answered(format!("HTTP/1.1 200 OK\r\n{rest}"));
    let sized = |name, fields: &str| ok(name, &format!("{fields}\r\ncontent-length: 5\r\n\r\nhello"));
    let chunked = |name, chunks: &str| ok(name, &format!("transfer-encoding: chunked\r\n\r\n{chunks}"));
    let line = |name, line: &[u8]| case(name).answered([line, b"\r\ncontent-length: 5\r\n\r\nhello"].concat());
    let empty = |name, status, fields| case(name).reply(status, "").answered(format!("HTTP/1.1 {status} Empty\r\n{fields}\r\n\r\n"));
    vec![
        line("no reason", b"HTTP/1.1 200"),
        line("a reason in Latin-1", b"HTTP/1.1 200 tr\xe8s bien"),
        line("an unasked 100", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK"),
        line("HTTP/1.0 down", b"HTTP/1.0 200 OK").end(Close),
        case("bare line feeds down").answered("HTTP/1.1 200 OK\ncontent-length: 5\n\nhello"),
        sized("the case of names down", "Content-Type: a/b\r\nETag: \"a\"").gives("Content-Type", "a/b").gives("ETag", "\"a\"").only("h1>h1"),
        sized("a folded line down", "x-a: b\r\n\tc").gives("x-a", "b c"),
        sized("a space before a colon down", "x-a : b").gives("x-a", "b"),
        // A line that the edge skipped might have been the one that forbids caching.
        sized("a line with no colon", "nonsense").optional(">"),
        sized("a space in a name", "x a: b").optional(">"),
        sized("a slash in a name", "x/a: b").optional(">"),
        sized("a control character in a value", "x-a: b\x01c").optional(">"),
        sized("an offer of h2", "upgrade: h2,h2c\r\nconnection: Upgrade, Keep-Alive\r\nkeep-alive: timeout=5, max=100\r\nproxy-connection: keep-alive"),
        sized("a length twice down", "content-length: 5"),
        sized("two lengths down", "content-length: 4").outcome(Failed),
        ok("a list of lengths", "content-length: 5, 5\r\n\r\nhello"),
        ok("a padded length down", "content-length:  005 \r\n\r\nhello"),
        ok("more than the length", "content-length: 5\r\n\r\nhello\r\n"),
        ok("a length and chunks", "content-length: 3\r\ntransfer-encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"),
        ok("chunked twice down", "transfer-encoding: chunked\r\ntransfer-encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"),
        ok("the identity coding", "transfer-encoding: identity\r\nconnection: close\r\n\r\nhello").end(Close),
        ok("a coding under chunks down", "transfer-encoding: gzip, chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n").outcome(Failed),
        chunked("chunk extensions down", "02;a=\"b\"\r\nhe\r\n3  \r\nllo\r\n000;c\r\n\r\n"),
        chunked("a length among the trailers", "5\r\nhello\r\n0\r\ncontent-length: 0\r\nconnection: a\r\n\r\n"),
        chunked("a chunk with no size", "5\r\nhello\r\nxyz\r\n").outcome(Failed),
        empty("204 with a length of 0", 204, "content-length: 0"),
        empty("204 with a length", 204, "content-length: 5"),
        empty("204 with chunks", 204, "transfer-encoding: chunked"),
        empty("304 with a length", 304, "content-length: 5"),
        empty("304 with chunks", 304, "transfer-encoding: chunked"),
        empty("HEAD with chunks", 200, "transfer-encoding: chunked").ask("HEAD /"),
        empty("HEAD with no length", 200, "x-a: b").ask("HEAD /"),
        sized("HEAD with a body", "x-a: b").ask("HEAD /").reply(200, ""),
        // Hyper's client has no setting for these three.
        line("two spaces before the status", b"HTTP/1.1  200 OK").differs(">"),
        chunked("bare line feeds in chunks", "5\nhello\n0\n\n").optional(">").differs("get>"),
        case("chunks in HTTP/1.0").answered("HTTP/1.0 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n")
            .end(Close).optional(">").differs("get>"),
    ]
}

#[rustfmt::skip]
fn ends() -> Vec<Case> {
    let ok = |name, rest: &str| case(name).answered(format!("HTTP/1.1 200 OK\r\n{rest}")).end(Close);
    let refused = |name| case(name).upload("POST /", vec![0; 8 << 20]).early().reply(413, "large");
    vec![
        ok("a body that ends at the close", "\r\nhello"),
        ok("an empty body that ends at the close", "\r\n").reply(200, ""),
        ok("a close that is announced", "connection: close\r\ncontent-length: 5\r\n\r\nhello"),
        ok("a reset in a body that ends at the close", "\r\nhel").end(Reset).outcome(Failed),
        ok("a cut head", "content-le").outcome(Failed),
        ok("a cut length", "content-length: 9\r\n\r\nhello").outcome(Failed),
        ok("a cut chunk", "transfer-encoding: chunked\r\n\r\n9\r\nhello").outcome(Failed),
        ok("no last chunk", "transfer-encoding: chunked\r\n\r\n5\r\nhello\r\n").outcome(Failed),
        case("no response").answered("").end(Close).outcome(Failed),
        case("NO_ERROR in a stream").streamed_down().end(Close).outcome(Failed).only(">h2"),
        case("NO_ERROR after the whole length").end(Close).only(">h2"),
        case("a reset in a stream").streamed_down().end(Reset).outcome(Failed).only(">h2"),
        refused("413 and a close").end(Close),
        refused("413 to a stream, and a close").streamed_up().end(Close).only(">h1"),
        refused("413 that ends at the close").answered("HTTP/1.0 413 Large\r\n\r\nlarge").end(Close),
        refused("413 that ends at a late reset").answered("HTTP/1.0 413 Large\r\n\r\nlarge").end(Reset),
        refused("413 to a client that reads last").end(Stall).manner(ReadsLast).only("h1>h1"),
        case("401 to a small upload").upload("POST /", "a").early().reply(401, "who").only(">h2"),
    ]
}
