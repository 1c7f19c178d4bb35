//! Starting work on tokio. The runtime's code for each type of task adds about 3 KB to a phone's
//! library, so boxes give all tasks one type.

use std::pin::Pin;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Starts a task.
pub fn spawn(runtime: &Handle, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    runtime.spawn(Box::pin(work) as Pin<Box<dyn Future<Output = ()> + Send>>)
}

/// Starts `work` on a thread that may block. No answer comes if it panics, or the runtime stops first.
pub fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> oneshot::Receiver<T> {
    let (done, answer) = oneshot::channel();
    let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(done.send(work())));
    tokio::task::spawn_blocking(work);
    answer
}
