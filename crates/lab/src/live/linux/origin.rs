//! An origin that checks uploads and takes its time, which a server of files can't.

use std::{convert::Infallible, io, net};

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, task::JoinSet, time::sleep};

use crate::workload::{Asked, Body, Check, Stream};

/// Serves on the current runtime, until the result is dropped.
pub(super) fn spawn(listener: net::TcpListener) -> io::Result<JoinSet<()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)),
            );
        }
    });
    Ok(tasks)
}

async fn answer(request: Request<Incoming>) -> Result<Response<Stream>, Infallible> {
    let body = receive(request).await;
    let mut response = Response::new(body.unwrap_or(Body::new(0, 0)).stream());
    if body.is_none() {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    Ok(response)
}

/// The body that the request asks for, after the wait that it asks for, if its own was right.
async fn receive(mut request: Request<Incoming>) -> Option<Body> {
    let Asked { response, upload, wait } = Asked::by(request.uri())?;
    let mut check = Check::new(upload);
    while let Some(frame) = request.body_mut().frame().await {
        check.feed(&frame.ok()?.into_data().unwrap_or_default()).ok()?;
    }
    check.finish().ok()?;
    if !wait.is_zero() {
        sleep(wait).await;
    }
    Some(response)
}
