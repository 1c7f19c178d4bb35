# shellcheck shell=bash
# Sourced by test-native and test-apple, after tools.sh.

need caddy openssl python3
export PYTHONDONTWRITEBYTECODE=1

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Naming the workspace and a test gives the dependencies the features that they have in
# `cargo test --workspace`, so after that only the C library is compiled here.
cargo build --quiet --locked --workspace --lib --bins --test header --features fulmar-ffi/tcp,fulmar-ffi/cache
full=$PWD/target/debug

# Runs a command, or an exported function, beside an edge and Caddy.
with_servers() {
    python3 sdk/c/tests/servers.py "$full/fulmar" bash -euo pipefail -c '"$@"' - "$@"
}
