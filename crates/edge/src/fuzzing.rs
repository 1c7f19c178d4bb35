//! Feeds arbitrary input to this crate's private parsers. Nothing may panic.

use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use http::{HeaderMap, Request, Response, Uri, header};
use tokio::io::{AsyncRead, ReadBuf};

use crate::body::Body;
use crate::config::Config;
use crate::encoding::Accepted;
use crate::path::Path;
use crate::proxy::cache::url;
use crate::relay::targets::{Target, Targets};
use crate::relay::tokens::Tokens;
use crate::rules::Rules;
use crate::tcp::targets::Escaping;
use crate::{asker, proxy_protocol, ranges};

/// Takes `bytes` as the start of a TCP connection, and its first two words as requests' targets.
pub fn request(bytes: &[u8], headers: HeaderMap) {
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(pin!(proxy_protocol::read(&mut &*bytes)).poll(cx).is_ready());
    assert_eq!(escaped(bytes, 3), escaped(bytes, 4096));

    for word in bytes.split(u8::is_ascii_whitespace).take(2).filter_map(|it| Uri::try_from(it).ok())
    {
        word.authority().map(Target::new);
        if let Ok(path) = Path::new(word.path()) {
            assert!(
                path.segments().all(|segment| segment != b"..") && !path.raw_after(1).is_empty()
            );
        }
        url::name(&word);
    }
    let base = Uri::from_static("https://a/b/c?d");
    let named = headers.get(header::LOCATION).and_then(|it| url::within_origin(&base, it));
    assert!(named.is_none_or(|url| url.authority() == base.authority()));

    asker::behind_proxies(&headers, &Config::default());
    assert!(Tokens::default().shown(&headers).is_none());
    let (mut head, mut whole) = (Request::new(()).into_parts().0, Response::new(()));
    (head.headers, *whole.headers_mut()) = (headers.clone(), headers);
    Accepted::read(&mut head);
    ranges::answer(&head, whole, 1000, |range| {
        assert!(range.start < range.end && range.end <= 1000);
        Body::default()
    });
}

/// What hyper gets of `bytes` in reads of at most `size`.
fn escaped(bytes: &[u8], size: usize) -> Vec<u8> {
    let (mut stream, mut space, mut all) = (Escaping::new(bytes).0, vec![0; size], Vec::new());
    loop {
        let mut read = ReadBuf::new(&mut space);
        let _ = Pin::new(&mut stream).poll_read(&mut Context::from_waker(Waker::noop()), &mut read);
        match read.filled() {
            [] => return all,
            more => all.extend(more),
        }
    }
}

/// Checks all of `config` that names no file.
pub fn configuration(config: &Config) {
    drop((config.check_values(), Rules::new(&config.headers), Targets::new(&config.relay.targets)));
}
