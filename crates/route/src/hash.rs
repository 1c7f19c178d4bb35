//! A hash that is the same on every device and in every release.

/// FNV-1a over the parts, each ended by a zero byte, then SplitMix64's finalizer.
///
/// This must never change: installs would move between arms.
pub(crate) fn stable_hash(parts: &[&str]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
    let mut hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

#[test]
fn the_hash_is_the_documented_one() {
    assert_eq!(stable_hash(&["salt", "install"]), 0xb383_517f_c977_be04);
}
