//! A pointer of the host's, and the moment when the library is done with it.

use std::ffi::c_void;

/// Called once with a hook's `user_data`, on any thread, when the hook will never be called again:
/// after its options, and the clients and handovers made from them, are gone. It is also called if
/// setting the hook fails. It may be NULL.
pub type Release = Option<extern "C" fn(user_data: *mut c_void)>;

pub(crate) struct UserData {
    pointer: *mut c_void,
    release: Release,
}

// SAFETY: it is never dereferenced here, and the header says which threads it is passed on.
unsafe impl Send for UserData {}
// SAFETY: as for `Send`.
unsafe impl Sync for UserData {}

impl UserData {
    pub(crate) fn new(pointer: *mut c_void, release: Release) -> Self {
        Self { pointer, release }
    }

    pub(crate) fn get(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            release(self.pointer);
        }
    }
}
