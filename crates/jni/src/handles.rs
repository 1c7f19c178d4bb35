//! The objects that Java holds, by number. A number is never used twice.

use std::any::Any;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use crate::fault::{Fault, Result};
use crate::lock::lock;

pub(crate) type Handle = i64;
type Object = Arc<dyn Any + Send + Sync>;

static OBJECTS: Mutex<HashMap<Handle, Object, BuildHasherDefault<DefaultHasher>>> =
    Mutex::new(HashMap::with_hasher(BuildHasherDefault::new()));
static NEXT: AtomicI64 = AtomicI64::new(1);

pub(crate) fn add(object: impl Any + Send + Sync) -> Handle {
    let handle = NEXT.fetch_add(1, Ordering::Relaxed);
    lock(&OBJECTS).insert(handle, Arc::new(object));
    handle
}

pub(crate) fn get<T: Any + Send + Sync>(handle: Handle) -> Result<Arc<T>> {
    let object = lock(&OBJECTS).get(&handle).cloned();
    typed(object)
}

pub(crate) fn take<T: Any + Send + Sync>(handle: Handle) -> Result<Arc<T>> {
    let object = lock(&OBJECTS).remove(&handle);
    typed(object)
}

pub(crate) fn count() -> usize {
    lock(&OBJECTS).len()
}

fn typed<T: Any + Send + Sync>(object: Option<Object>) -> Result<Arc<T>> {
    object.and_then(|object| object.downcast().ok()).ok_or_else(Fault::closed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_or_mistaken_handle_is_an_error() {
        let handle = add(5_u8);
        assert_eq!(get::<u16>(handle), Err(Fault::closed()));
        assert_eq!(take::<u8>(handle).as_deref(), Ok(&5));
        assert_eq!(get::<u8>(handle), Err(Fault::closed()));
        assert_ne!(add(6_u8), handle);
    }
}
