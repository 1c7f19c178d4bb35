//! Every call into the virtual machine.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use jni_sys::{
    JNI_ERR, JNI_OK, JNI_VERSION_1_6, JNIEnv, JavaVM, JavaVMAttachArgs, jint, jmethodID, jobject,
    jvalue,
};

use crate::fault::{self, Result};
use crate::handles::Handle;
use crate::message::{Reader, Writer};
use crate::trial;

/// Calls a function of the JNI table.
macro_rules! jni {
    ($env:expr, $name:ident $(, $argument:expr)*) => {
        ((**$env.0).v1_2.$name)($env.0 $(, $argument)*)
    };
}

/// The current thread's interface. Only the virtual machine makes one, and it is not `Send`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Env(*mut JNIEnv);

/// A local reference to a `byte[]`. As an argument it is never null: `Native.kt` sees to that.
#[repr(transparent)]
pub(crate) struct Array(jobject);

/// A local reference to a `Host`, or to the class that a static method is called on.
#[repr(transparent)]
pub(crate) struct Object(jobject);

impl Default for Array {
    fn default() -> Self {
        Self(null_mut())
    }
}

struct Machine {
    vm: *mut JavaVM,
    host_call: jmethodID,
}

// SAFETY: the JNI specification makes both valid on every thread.
unsafe impl Send for Machine {}
// SAFETY: as for `Send`.
unsafe impl Sync for Machine {}

static MACHINE: OnceLock<Machine> = OnceLock::new();
static REFERENCES: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// Only the virtual machine may call it, as it loads the library.
#[unsafe(no_mangle)]
unsafe extern "system" fn JNI_OnLoad(vm: *mut JavaVM, _: *mut c_void) -> jint {
    // SAFETY: the thread is attached, and each result is checked before it is used.
    unsafe {
        let mut env = null_mut();
        if ((**vm).v1_2.GetEnv)(vm, &mut env, JNI_VERSION_1_6) != JNI_OK {
            return JNI_ERR;
        }
        let env = Env(env.cast());
        let class = jni!(env, FindClass, c"dev/fulmar/internal/Host".as_ptr());
        if class.is_null() {
            return JNI_ERR;
        }
        let host_call = jni!(env, GetMethodID, class, c"call".as_ptr(), c"(IJ[B)[B".as_ptr());
        // The reference is never deleted, so the library is not unloaded under its own thread.
        if host_call.is_null() || jni!(env, NewGlobalRef, class).is_null() {
            return JNI_ERR;
        }
        MACHINE.get_or_init(|| Machine { vm, host_call });
    }
    JNI_VERSION_1_6
}

/// Runs `work` with this thread attached to the virtual machine, unless that is shutting down.
pub(crate) fn attached<T>(work: impl FnOnce(Env) -> T) -> Option<T> {
    let vm = MACHINE.get()?.vm;
    let mut env = null_mut();
    // SAFETY: `vm` lives as long as the process, and only a thread attached here is detached.
    unsafe {
        if ((**vm).v1_2.GetEnv)(vm, &mut env, JNI_VERSION_1_6) == JNI_OK {
            return Some(work(Env(env.cast())));
        }
        let name = c"Fulmar".as_ptr().cast_mut();
        let mut args = JavaVMAttachArgs { version: JNI_VERSION_1_6, name, group: null_mut() };
        let args = (&raw mut args).cast();
        if ((**vm).v1_4.AttachCurrentThreadAsDaemon)(vm, &mut env, args) != JNI_OK {
            return None;
        }
        let result = fault::contain(|| Ok(work(Env(env.cast()))));
        ((**vm).v1_2.DetachCurrentThread)(vm);
        result.ok()
    }
}

/// How many Java objects are held from here.
pub(crate) fn references() -> usize {
    REFERENCES.load(Ordering::Relaxed)
}

impl Env {
    /// The body of an exported function. A fault or a panic is thrown as an `IOException`.
    pub(crate) fn run<T: Default>(self, work: impl FnOnce() -> Result<T>) -> T {
        trial::with_inside(true, || fault::contain(work)).unwrap_or_else(|fault| {
            // SAFETY: nothing is called while an exception is pending, and the strings end in NUL.
            unsafe {
                if !self.is_throwing() {
                    let class = jni!(self, FindClass, c"java/io/IOException".as_ptr());
                    if !class.is_null() {
                        jni!(self, ThrowNew, class, fault.to_java().as_ptr());
                    }
                }
            }
            T::default()
        })
    }

    fn is_throwing(self) -> bool {
        // SAFETY: it may be called at any time.
        unsafe { jni!(self, ExceptionCheck) }
    }

    fn length(self, array: &Array) -> usize {
        assert!(!array.0.is_null());
        // SAFETY: `array` is a live reference to an array.
        unsafe { jni!(self, GetArrayLength, array.0) as usize }
    }

    /// Copies `length` bytes out of `array`.
    pub(crate) fn read(self, array: &Array, offset: usize, length: usize) -> Vec<u8> {
        assert!(offset.saturating_add(length) <= self.length(array));
        let mut bytes = vec![0_u8; length];
        let to = bytes.as_mut_ptr().cast();
        // SAFETY: the range lies within `array`, and `bytes` is as long.
        unsafe { jni!(self, GetByteArrayRegion, array.0, offset as jint, length as jint, to) };
        bytes
    }

    /// Copies `bytes` into `array`.
    pub(crate) fn write(self, array: &Array, offset: usize, bytes: &[u8]) {
        assert!(offset.saturating_add(bytes.len()) <= self.length(array));
        let (length, from) = (bytes.len() as jint, bytes.as_ptr().cast());
        // SAFETY: the range lies within `array`, and `bytes` is as long.
        unsafe { jni!(self, SetByteArrayRegion, array.0, offset as jint, length, from) };
    }

    pub(crate) fn bytes(self, array: &Array) -> Vec<u8> {
        self.read(array, 0, self.length(array))
    }

    pub(crate) fn message(self, array: &Array) -> Reader {
        Reader::new(self.bytes(array))
    }

    /// Null, with an `OutOfMemoryError` pending, if the heap has no room.
    pub(crate) fn array(self, message: &Writer) -> Array {
        let length = jint::try_from(message.0.len()).expect("messages are far under 2 GB");
        // SAFETY: no exception is pending.
        let array = Array(unsafe { jni!(self, NewByteArray, length) });
        if !array.0.is_null() {
            self.write(&array, 0, &message.0);
        }
        array
    }

    pub(crate) fn host(self, object: &Object) -> Result<Host> {
        // SAFETY: `object` is a live reference.
        let reference = unsafe { jni!(self, NewGlobalRef, object.0) };
        if reference.is_null() {
            return Err(fault::Fault::invalid("the virtual machine has no reference to spare"));
        }
        REFERENCES.fetch_add(1, Ordering::Relaxed);
        Ok(Host(reference))
    }
}

/// What a [`Host`] is called for. `Host.kt` has the same numbers.
#[derive(Clone, Copy)]
pub(crate) enum Upcall {
    Wake,
    Record,
    Warning,
    Verify,
    Resolve,
    Connect,
    Measure,
    MayDial,
    ConnectRelayed,
    ResolveMetered,
    Bind,
    Release,
}

/// A `dev.fulmar.internal.Host`, which any thread may call.
pub(crate) struct Host(jobject);

// SAFETY: a global reference is valid on every thread.
unsafe impl Send for Host {}
// SAFETY: as for `Send`.
unsafe impl Sync for Host {}

impl Host {
    /// Returns its answer, or `None` if it has none or threw.
    pub(crate) fn call(&self, what: Upcall, handle: Handle, message: &Writer) -> Option<Vec<u8>> {
        let method = MACHINE.get()?.host_call;
        let call = |env: Env| {
            if env.is_throwing() {
                return None;
            }
            let message = if message.0.is_empty() { Array::default() } else { env.array(message) };
            let arguments =
                [jvalue { i: what as jint }, jvalue { j: handle }, jvalue { l: message.0 }];
            let mut answer = Array::default();
            // SAFETY: the arguments are those of `Host.call`, which is not called with an exception
            // pending. The network thread never returns to Java, so local references are deleted.
            unsafe {
                if !env.is_throwing() {
                    let java = || jni!(env, CallObjectMethodA, self.0, method, arguments.as_ptr());
                    answer.0 = trial::with_inside(false, java);
                }
                if env.is_throwing() {
                    jni!(env, ExceptionClear);
                    answer = Array::default();
                }
                let bytes = (!answer.0.is_null()).then(|| env.bytes(&answer));
                for local in [message.0, answer.0].into_iter().filter(|local| !local.is_null()) {
                    jni!(env, DeleteLocalRef, local);
                }
                bytes
            }
        };
        attached(call).flatten()
    }
}

impl std::task::Wake for Host {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.call(Upcall::Wake, 0, &Writer::default());
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: this is the reference's only owner, and deleting one is allowed at any time.
        attached(|env| unsafe { jni!(env, DeleteGlobalRef, self.0) });
        REFERENCES.fetch_sub(1, Ordering::Relaxed);
    }
}
