//! Checks what C passes in, and names the argument that is wrong.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use crate::error::Failure;

/// Header lines in one message. Servers refuse far fewer.
const MAX_HEADERS: usize = 1024;

pub(crate) fn given<T>(pointer: Option<T>, name: &str) -> Result<T, Failure> {
    pointer.ok_or_else(|| Failure::invalid(format!("{name} is NULL")))
}

/// Where a new handle goes. It reads NULL until one is written.
pub(crate) fn out<T>(place: Option<&mut MaybeUninit<*mut T>>) -> Result<&mut *mut T, Failure> {
    Ok(given(place, "out")?.write(std::ptr::null_mut()))
}

/// # Safety
/// `text` is null, or ends with a NUL and outlives `'a`.
pub(crate) unsafe fn raw_text<'a>(text: *const c_char, name: &str) -> Result<&'a CStr, Failure> {
    // SAFETY: the caller's promise, and it is not null.
    given((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), name)
}

/// # Safety
/// As for [`raw_text`].
pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str, Failure> {
    // SAFETY: the caller's promise.
    unsafe { raw_text(text, name) }?.to_str().map_err(|error| {
        Failure::invalid(format!("{name} is not UTF-8 at byte {}", error.valid_up_to()))
    })
}

/// # Safety
/// `items` is null, or points to `count` items that outlive `'a`.
pub(crate) unsafe fn slice<'a, T>(
    items: *const T,
    count: usize,
    name: &str,
) -> Result<&'a [T], Failure> {
    if count == 0 {
        return Ok(&[]);
    }
    // A negative length, cast to `size_t`.
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::invalid(format!("{name} can't have a length of {count}")));
    }
    // SAFETY: the caller's promise, and it is not null.
    given((!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, count) }), name)
}

/// A C enum's number. It may be one that Rust's enum lacks, which is why it comes as `MaybeUninit`.
///
/// # Safety
/// `value` is initialised.
pub(crate) unsafe fn number<E: Copy>(value: MaybeUninit<E>) -> i32 {
    const { assert!(size_of::<E>() == size_of::<i32>()) };
    // SAFETY: the sizes agree, and any initialised bits are an `i32`.
    unsafe { std::mem::transmute_copy(&value) }
}

/// What a C enum means, from a table in the enum's order.
///
/// # Safety
/// `value` is initialised.
pub(crate) unsafe fn choice<E: Copy, T: Copy>(
    value: MaybeUninit<E>,
    name: &str,
    meanings: &[T],
) -> Result<T, Failure> {
    // SAFETY: the caller's promise.
    let number = unsafe { number(value) };
    let meaning = usize::try_from(number).ok().and_then(|index| meanings.get(index));
    meaning.copied().ok_or_else(|| Failure::invalid(format!("{number} is not a known {name}")))
}

/// The URL stays out of the message, since it may hold a secret.
pub(crate) fn url(text: &str) -> Result<Uri, Failure> {
    let bad = |cause: &dyn std::fmt::Display| Failure::invalid(format!("bad URL: {cause}"));
    let uri = text.parse().map_err(|error| bad(&error))?;
    fulmar::Origin::of(&uri).map_err(|error| bad(&error))?;
    Ok(uri)
}

pub(crate) fn add_header(headers: &mut HeaderMap, name: &str, value: &[u8]) -> Result<(), Failure> {
    if headers.len() == MAX_HEADERS {
        return Err(Failure::invalid(format!("there are more than {MAX_HEADERS} headers")));
    }
    let name = HeaderName::try_from(name)
        .map_err(|_| Failure::invalid(format!("{name:?} is not a header's name")))?;
    let value = HeaderValue::try_from(value).and_then(|_| value.trim_ascii().try_into());
    let value = value.map_err(|_| {
        Failure::invalid(format!("the value of {name} has a line break or a control character"))
    })?;
    headers.append(name, value);
    Ok(())
}

/// Zero means no limit.
pub(crate) fn limit(millis: u32) -> Option<Duration> {
    (millis > 0).then(|| Duration::from_millis(millis.into()))
}
