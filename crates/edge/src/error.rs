//! Why the edge can't start, and why it refuses a request.

use std::fmt::Display;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Response, StatusCode};

use crate::body::{self, Body};

/// Why the edge can't start or reload.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration, or a file that it names, is wrong.
    #[error("{0}")]
    Config(String),
    /// The system refused something, such as a port.
    #[error("{0}")]
    System(String),
}

impl Error {
    pub(crate) fn config(message: impl Display) -> Self {
        Self::Config(message.to_string())
    }

    pub(crate) fn system(action: impl Display, cause: impl Display) -> Self {
        Self::System(format!("can't {action}: {cause}"))
    }

    pub(crate) fn tls(cause: impl Display) -> Self {
        Self::system("set up TLS", cause)
    }

    /// Says where in the configuration the fault is.
    pub(crate) fn within(self, place: impl Display) -> Self {
        match self {
            Self::Config(message) => Self::Config(format!("{place}: {message}")),
            system => system,
        }
    }
}

/// An answer of the edge's own to a request that it can't serve.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{reason}")]
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    /// What the client is told.
    pub(crate) reason: &'static str,
    /// What only the access log is told.
    pub(crate) detail: Option<String>,
}

impl Refusal {
    pub(crate) const fn new(status: StatusCode, reason: &'static str) -> Self {
        Self { status, reason, detail: None }
    }

    pub(crate) const fn bad_request(reason: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    /// Adds an error and its causes for the log.
    pub(crate) fn because(self, error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        let causes: Vec<_> = causes.map(ToString::to_string).collect();
        Self { detail: Some(causes.join(": ")), ..self }
    }

    pub(crate) fn describe(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{}: {detail}", self.reason),
            None => self.reason.to_owned(),
        }
    }

    pub(crate) fn response(&self) -> Response<Body> {
        let text = Bytes::from(format!("{}: {}\n", self.status, self.reason));
        let mut response = Response::new(body::full(text.clone()));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CONTENT_LENGTH, text.len().into());
        response
    }
}
