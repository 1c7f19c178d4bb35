//! One exchange: what the client sends, how the origin behaves, and what should come of it.

use super::message::Message;

/// What the origin does once it has answered.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum End {
    #[default]
    Keep,
    /// With no `close_notify`. Over HTTP/2, it resets the stream with NO_ERROR.
    Close,
    /// Over HTTP/2, with INTERNAL_ERROR.
    Reset,
    /// It keeps the connection, and never reads again.
    Stall,
}

/// What the client does besides sending and reading.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Manner {
    #[default]
    Plain,
    AwaitsContinue,
    ReadsLast,
    Pipelines,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Outcome {
    #[default]
    Passed,
    /// The client sees an error, or a 502.
    Failed,
    /// The client sees an error, or a 400 or 501, and the origin gets no whole request.
    Refused,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Case {
    pub(super) name: &'static str,
    pub(super) request: Message,
    pub(super) response: Message,
    pub(super) manner: Manner,
    /// The origin answers the request's head.
    pub(super) early: bool,
    pub(super) end: End,
    pub(super) outcome: Outcome,
    /// It runs on the paths whose names hold this, such as `h1>` or `>h2`.
    pub(super) only: &'static str,
    /// Paths on which Fulmar may be wrong, provided that one of its peers is too.
    pub(super) optional: Vec<&'static str>,
    /// Paths on which Fulmar is known to be wrong where its peers are right.
    pub(super) differs: Vec<&'static str>,
}

/// A GET of `/` that is answered with 200 and `hello`.
pub(super) fn case(name: &'static str) -> Case {
    Case { name, ..Case::default() }.ask("GET /").reply(200, "hello")
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(super) fn ask(self, start: impl Into<String>) -> Self {
        self.with(|it| it.request.start = start.into())
    }

    pub(super) fn field(self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.with(|it| it.request.fields.push((name.into(), value.into())))
    }

    pub(super) fn upload(self, start: &str, body: impl Into<Vec<u8>>) -> Self {
        self.ask(start).with(|it| it.request.body = body.into())
    }

    pub(super) fn streamed_up(self) -> Self {
        self.with(|it| it.request.streamed = true)
    }

    pub(super) fn trailer_up(self, name: &str, value: &str) -> Self {
        self.streamed_up().with(|it| it.request.trailers.push((name.into(), value.into())))
    }

    /// The request is written so, and must still arrive as described.
    pub(super) fn written(self, raw: impl Into<Vec<u8>>) -> Self {
        self.with(|it| it.request.raw = Some(raw.into()))
    }

    pub(super) fn reply(self, status: u16, body: impl Into<Vec<u8>>) -> Self {
        self.with(|it| (it.response.start, it.response.body) = (status.to_string(), body.into()))
    }

    pub(super) fn gives(self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.with(|it| it.response.fields.push((name.into(), value.into())))
    }

    pub(super) fn streamed_down(self) -> Self {
        self.with(|it| it.response.streamed = true)
    }

    pub(super) fn trailer_down(self, name: &str, value: &str) -> Self {
        self.streamed_down().with(|it| it.response.trailers.push((name.into(), value.into())))
    }

    pub(super) fn interim(self, status: u16) -> Self {
        self.with(|it| it.response.interim.push(status))
    }

    /// The response is written so, and must still arrive as described.
    pub(super) fn answered(self, raw: impl Into<Vec<u8>>) -> Self {
        self.with(|it| it.response.raw = Some(raw.into()))
    }

    pub(super) fn manner(self, manner: Manner) -> Self {
        Self { manner, ..self }
    }

    pub(super) fn early(self) -> Self {
        Self { early: true, ..self }
    }

    pub(super) fn end(self, end: End) -> Self {
        Self { end, ..self }
    }

    pub(super) fn outcome(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    pub(super) fn only(self, only: &'static str) -> Self {
        Self { only, ..self }
    }

    pub(super) fn optional(self, paths: &'static str) -> Self {
        self.with(|it| it.optional.push(paths))
    }

    pub(super) fn differs(self, paths: &'static str) -> Self {
        self.with(|it| it.differs.push(paths))
    }

    /// A path is named for its client and its origin, as `h3>h1`. An origin with TLS under its
    /// HTTP/1.1, `h1s`, differs only in how it closes.
    pub(super) fn runs_on(&self, path: &str) -> bool {
        path.contains(self.only)
            && (self.request.raw.is_none() || path.starts_with("h1>"))
            && (self.response.raw.is_none() || path.contains(">h1"))
            && (self.end != End::Keep || !path.ends_with(">h1s"))
    }

    /// Whether Fulmar may be wrong.
    pub(super) fn excuses(&self, path: &str, peers_are_right: bool) -> bool {
        let names = |paths: &[&str]| paths.iter().any(|it| path.contains(it));
        names(&self.differs) || names(&self.optional) && !peers_are_right
    }

    pub(super) fn is_required(&self, path: &str) -> bool {
        !self.excuses(path, false)
    }

    /// `seen` is the request that the origin got whole, if it did.
    pub(super) fn judge(
        &self,
        seen: Option<Message>,
        got: Result<Message, String>,
    ) -> Result<(), String> {
        match (self.outcome, got) {
            (Outcome::Passed, got) => {
                self.response.check(&got?).map_err(|fault| format!("the response: {fault}"))?;
                if self.early {
                    return Ok(());
                }
                let seen = seen.ok_or("the origin got no whole request")?;
                self.request.check(&seen).map_err(|fault| format!("the request: {fault}"))
            }
            (Outcome::Refused, _) if seen.is_some() => Err("the origin got it".into()),
            (Outcome::Refused, Ok(got)) if ["400", "501"].contains(&&*got.start) => Ok(()),
            (Outcome::Failed, Ok(got)) if got.start == "502" => Ok(()),
            (_, Ok(got)) => Err(format!("it came as a whole {}", got.start)),
            (_, Err(_)) => Ok(()),
        }
    }
}
