//! Gives the lab's names to a program that looks them up, as the relay does.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, unshare},
};

/// Makes `file` the /etc/hosts of this thread and of what it starts, and of nobody else.
pub(super) fn use_hosts_file(file: &Path) -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    // Otherwise the next mount could spread to the namespace that this one was copied from.
    mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE)?;
    mount(&CString::new(file.as_os_str().as_bytes())?, c"/etc/hosts", libc::MS_BIND)
}

fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // SAFETY: both paths end in NUL and outlive the call. With these flags no type or data is read.
    let status =
        unsafe { libc::mount(source.as_ptr(), target.as_ptr(), ptr::null(), flags, ptr::null()) };
    Ok(Errno::result(status).map(drop)?)
}
