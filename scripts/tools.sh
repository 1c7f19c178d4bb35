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
