//! A wrong call or file gets one clear line, and the right exit status.

use std::net::{TcpListener, UdpSocket};

use super::harness::{Site, free_port};

#[track_caller]
fn assert_fails(site: &Site, flags: &str, status: i32, cause: &str) {
    let output = site.fulmar(&format!("edge {flags}")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), said.lines().count()), (Some(status), 1), "{flags}: {said}");
    assert!(said.contains(cause) && output.stdout.is_empty(), "{flags}: {said}");
}

#[test]
fn wrong_flags_and_files_are_named() {
    let site = Site::new();
    site.write("other.pem", std::fs::read(Site::new().path("key.pem")).unwrap());
    site.write("junk.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    site.write("odd.pem", "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n");
    for (flags, cause) in [
        ("--cert cert.pem --key odd.pem --root www", "`openssl ec -in odd.pem"),
        ("--cert none.pem --key key.pem --root www", "certificate none.pem: No such file"),
        ("--cert key.pem --key key.pem --root www", "certificate key.pem: no certificate"),
        ("--cert junk.pem --key key.pem --root www", "certificate junk.pem:"),
        ("--cert www/a.bin --key key.pem --root www", "certificate www/a.bin: not text"),
        ("--cert /dev/zero --key key.pem --root www", "larger than the limit"),
        ("--cert cert.pem --key cert.pem --root www", "key cert.pem: no unencrypted private key"),
        ("--cert cert.pem --key other.pem --root www", "key other.pem doesn't belong to"),
        ("--cert cert.pem --root www", "--key"),
        ("--self-signed", "--root"),
        ("--self-signed key.pem --root www", "key.pem exists"),
        ("--self-signed --root none", "root none: No such file"),
        ("--self-signed --root key.pem", "root key.pem: Not a directory"),
        ("--self-signed --root www --upstream http://a", "cannot be used with"),
        ("--self-signed --upstream ftp://a", "must start with http://"),
        ("--self-signed --upstream localhost:80", "must start with http://"),
        ("--self-signed --upstream http://a:99999", "invalid port"),
        ("--self-signed --root www --controller vegas", "use goodput, cubic, newreno or bbr"),
        ("--self-signed --root www --listen 443", "invalid socket address"),
        ("--self-signed --root www --access-log none/log", "access log none/log"),
        ("--config none.toml", "configuration none.toml: No such file"),
    ] {
        assert_fails(&site, &format!("--listen 127.0.0.1:0 {flags}"), 2, cause);
    }
}

#[test]
fn a_wrong_configuration_is_explained_by_check() {
    let site = Site::new();
    let named = "[[host]]\nnames = 'c.test'\ncert = 'cert.pem'\nkey = 'key.pem'";
    for (settings, route, cause) in [
        ("version = 2\nnew = 1", "root = 'www'", "has version 2"),
        ("\nlisen = 1", "root = 'www'", "line 3: unknown field `lisen`"),
        ("[limits]\nidle_timeout = 30", "root = 'www'", "line 3: \"30\" needs a unit"),
        ("[limits]\nstreams = 0", "root = 'www'", "limits.streams must be"),
        ("[cluster]\nserver_id = 'xy'", "root = 'www'", "hexadecimal"),
        ("[cluster]\nreset_key_file = 'key.pem'", "root = 'www'", "expected 64 hexadecimal digits"),
        ("trusted_proxies = ['10.0.0.0/33']", "root = 'www'", "line 2: expected an address"),
        ("access_log = 'none/log'", "root = 'www'", "there is no folder none"),
        ("[upstream.app]\norigins = []", "root = 'www'", "upstream app: origins is empty"),
        (named, "root = 'www'", "host c.test: certificate cert.pem isn't valid for c.test"),
        ("alt_svc_host = 'a.test:443'", "root = 'www'", "alt_svc_host must be a host name"),
        (
            "[[headers]]\nresponse.set.Content-Length = '1'",
            "root = 'www'",
            "number 1: \"Content-Length\" can't",
        ),
        ("[[headers]]\nrequest.set.a = \"b\\nc\"", "root = 'www'", "control character"),
        ("[[headers]]\nresponse.set.a = '{origin}'", "root = 'www'", "needs a list of origins"),
        (
            "[acme]\ndirectory = 'https://localhost'\nstorage = 'a'",
            "root = 'www'",
            "needs listen_http",
        ),
        ("[[headers]]\nrequest.set.a = 'for={Client}'", "root = 'www'", "not its whole value"),
        (
            "[[headers]]\nhosts = 'a.test:443'\nresponse.remove = 'a'",
            "root = 'www'",
            "without a port",
        ),
        ("listen_http = ':80'", "root = 'www'", "line 2: \":80\" is not an address such as"),
        ("listen_http = '[::1]:80'\nadmin = '[::1]:80'", "root = 'www'", "must differ"),
        ("", "", "either root or upstream"),
        ("", "upstream = 'app'", "upstream \"app\" is neither"),
        ("", "path = '/a/*'\nroot = 'www'", "route /a/*: path must be a plain prefix"),
        (
            "",
            "root = 'www'\n[[host.route]]\npath = '/'\nroot = 'www'",
            "two routes have the path /",
        ),
    ] {
        site.configure(settings, route);
        assert_fails(&site, "--check --config edge.toml", 2, cause);
    }
}

#[test]
fn a_port_in_use_is_a_failure_at_run_time() {
    let site = Site::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind(("127.0.0.1", free_port())).unwrap();
    let other_edge = site.edge("--root www --workers 2 --no-tcp");
    for (address, more, kind) in [
        (tcp.local_addr().unwrap(), "", "TCP"),
        (udp.local_addr().unwrap(), "", "UDP"),
        (other_edge.address, "--no-tcp", "UDP"),
    ] {
        let flags = format!("--listen {address} --self-signed --root www --workers 2 {more}");
        assert_fails(&site, &flags, 1, &format!("can't listen on {kind} {address}"));
    }
}
