# shellcheck shell=bash
# Sourced by the test scripts, from the repository's root.

# Ends a suite that can't run here: a skip, or a failure when CI is set.
skip() {
    echo "skipped $(basename "$0"): $1" >&2
    if [[ -n ${CI:-} ]]; then exit 1; fi
    exit 0
}

fail() {
    echo "failed: $1" >&2
    exit 1
}

need() {
    for tool in "$@"; do
        command -v "$tool" >/dev/null || skip "$tool is not installed"
    done
}

# Makes cargo and rustc able to compile for a target, with clang for ring's C and assembly.
# FULMAR_CROSS names a Rust installation that has the target, if the default one doesn't.
cross() {
    if [[ -n ${FULMAR_CROSS:-} ]]; then PATH=$FULMAR_CROSS/bin:$PATH; fi
    need clang llvm-ar
    [[ -d $(rustc --print target-libdir --target "$1") ]] || skip "Rust has no library for $1"

    # There is no platform SDK here. ring needs none, but for one of Apple's headers to exist.
    local headers=$PWD/target/stand-ins/include target=${1//-/_}
    mkdir -p "$headers"
    [[ -e $headers/TargetConditionals.h ]] || : >"$headers/TargetConditionals.h"
    export "CC_$target=clang" "AR_$target=llvm-ar"
    export "CFLAGS_$target=-nostdlibinc -DRING_CORE_NOSTDLIBINC=1 -isystem $headers"
}

# The functions that fulmar.h declares, sorted.
declared() {
    grep -v '^ *//' sdk/c/include/fulmar.h | grep -oP '\bfulmar_\w+(?=\()' | sort
}

# start_edge BINARY FOLDER FLAG... serves FOLDER/site with a new FOLDER/cert.pem, and sets `port`.
# At the shell's exit the edge is stopped, and the folder removed.
start_edge() {
    edge_folder=$2
    "$1" edge --self-signed "$2/cert.pem" --root "$2/site" "${@:3}" >"$2/log" 2>&1 &
    edge_process=$!
    trap 'kill "$edge_process" 2>/dev/null || true; rm -rf "$edge_folder"' EXIT
    for _ in {1..300}; do
        sleep 0.1
        kill -0 "$edge_process" 2>/dev/null || break
        port=$(sed -n 's/.*listening on [0-9.]*:\([0-9]*\) .*/\1/p' "$2/log")
        if [[ -n $port && -s $2/cert.pem ]]; then return; fi
    done
    fail "the edge did not start: $(cat "$2/log")"
}
