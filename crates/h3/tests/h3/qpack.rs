//! Real header lists, as other encoders wrote them and as ours does.

use std::path::PathBuf;

use fulmar_h3::qpack::Decoder;
use fulmar_transport::Side;
use http::HeaderName;

use crate::memory::{End, request};

/// A line for each field, and a list for each message.
fn lists(qif: &str) -> Vec<Vec<&str>> {
    let lists = qif.split("\n\n").map(|list| list.lines().filter(|line| !line.starts_with('#')));
    lists.map(Vec::from_iter).filter(|list| !list.is_empty()).collect()
}

fn data(test: &str) -> Option<PathBuf> {
    let folder = std::env::var_os("FULMAR_TEST_DATA").map(|data| PathBuf::from(data).join("qpack"));
    if folder.is_none() {
        println!("skipped {test}: FULMAR_TEST_DATA is not set");
    }
    folder
}

#[test]
fn other_encoders_sections_decode_to_their_lists() {
    let Some(folder) = data("other_encoders_sections_decode_to_their_lists") else { return };
    for name in ["netbsd", "fb-req", "fb-resp"] {
        let qif = std::fs::read_to_string(folder.join(format!("{name}.qif"))).unwrap();
        let lists = lists(&qif);
        for encoder in ["ls-qpack", "quinn"] {
            let file = std::fs::read(folder.join(format!("{name}.{encoder}.bin"))).unwrap();
            let (mut rest, mut decoded) = (&file[..], 0);
            while let Some(header) = rest.split_off(..12) {
                let stream = u64::from_be_bytes(header[..8].try_into().unwrap()) as usize;
                let length = u32::from_be_bytes(header[8..].try_into().unwrap()) as usize;
                let section = rest.split_off(..length).unwrap();
                if stream == 0 {
                    continue;
                }
                let mut decoder = Decoder::new(section).unwrap();
                let mut lines = Vec::new();
                while let Some(field) = decoder.next_field().unwrap() {
                    lines.push(
                        String::from_utf8([field.name, b"\t", field.value].concat()).unwrap(),
                    );
                }
                assert_eq!(lines, lists[stream - 1], "{name}.{encoder}, stream {stream}");
                decoded += 1;
            }
            assert_eq!(decoded, lists.len());
        }
    }
}

#[test]
fn real_requests_survive_our_encoder() {
    let Some(folder) = data("real_requests_survive_our_encoder") else { return };
    let qif = std::fs::read_to_string(folder.join("fb-req.qif")).unwrap();
    for list in lists(&qif) {
        let mut sent = request("GET", "/");
        for (name, value) in list.iter().filter_map(|line| line.split_once('\t')) {
            if let (Ok(name), false) = (name.parse::<HeaderName>(), name == "content-length") {
                sent.headers_mut().append(name, value.parse().unwrap());
            }
        }
        sent.headers_mut().values_mut().step_by(3).for_each(|value| value.set_sensitive(true));
        let (mut client, mut server) = (End::connected(Side::Client), End::connected(Side::Server));
        client.h3().send_request(&sent).unwrap();
        client.send_to(&mut server, 1200);
        let received = server.requests().remove(0).1;
        assert_eq!(received.headers(), sent.headers());
        let marks = |head: &http::Request<()>| -> Vec<bool> {
            head.headers().values().map(http::HeaderValue::is_sensitive).collect()
        };
        assert_eq!(marks(&received), marks(&sent));
    }
}
