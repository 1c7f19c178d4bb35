//! Priorities (RFC 9218).

use std::fmt;

use http::{HeaderMap, HeaderName};

const HEADER: HeaderName = HeaderName::from_static("priority");

/// How soon a response is wanted. Its `Display` form is the value of a `priority` header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Priority {
    urgency: u8,
    incremental: bool,
}

impl Default for Priority {
    fn default() -> Self {
        Self { urgency: 3, incremental: false }
    }
}

impl Priority {
    /// Where nobody gave a priority, responses take turns, or one long download would hold up
    /// every later request of a client that knows nothing of priorities (§10).
    pub const UNSTATED: Self = Self { urgency: 3, incremental: true };

    /// `urgency` runs from 0, the most urgent, to 7, and more counts as 7. Responses of one
    /// urgency share the link if they are `incremental`, and otherwise go one after another.
    pub fn new(urgency: u8, incremental: bool) -> Self {
        Self { urgency: urgency.min(7), incremental }
    }

    pub(crate) fn urgency(self) -> u8 {
        self.urgency
    }

    /// Whether part of the response is of use without the rest.
    pub(crate) fn is_incremental(self) -> bool {
        self.incremental
    }

    /// Sorts the response to a connection's `nth` request. The least goes first, and equals share.
    pub fn order(self, nth: u64) -> (u8, u64) {
        (self.urgency, if self.incremental { u64::MAX } else { nth })
    }

    /// The transport's rank, where higher goes first and the default is zero. `lead` orders the
    /// messages of one urgency.
    pub(crate) fn rank(self, lead: u16) -> i32 {
        ((i32::from(Self::default().urgency) - i32::from(self.urgency)) << u16::BITS)
            + i32::from(lead)
    }

    /// What was stated `so_far`, with the parameters that `headers` name replaced (§8).
    pub fn stated(so_far: Option<Self>, headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(HEADER).into_iter();
        values.fold(so_far, |old, value| Some(old.unwrap_or_default().with_field(value.as_bytes())))
    }

    /// Unknown members, and values of the wrong type or range, are ignored (§4).
    pub(crate) fn with_field(mut self, field: &[u8]) -> Self {
        let (mut quoted, mut escaped) = (false, false);
        let members = field.split(|&byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = quoted && byte == b'\\' && !escaped;
            byte == b',' && !quoted
        });
        for member in members {
            match member.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii() {
                [b'u', b'=', digit @ b'0'..=b'7'] => self.urgency = digit - b'0',
                b"i" | b"i=?1" => self.incremental = true,
                b"i=?0" => self.incremental = false,
                _ => {}
            }
        }
        self
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "u={}{}", self.urgency, if self.incremental { ", i" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::Priority;

    #[test]
    fn fields_are_read_as_dictionaries() {
        for (field, urgency, incremental) in [
            ("", 3, false),
            ("u=0", 0, false),
            ("u=5, i", 5, true),
            ("i=?1,u=1;x=y", 1, true),
            ("u=1, u=6, i, i=?0", 6, false),
            ("u=8, i=1", 3, false),
            ("u=-1, ui", 3, false),
            (r#"x="a\", u=0, i,", u=4"#, 4, false),
        ] {
            let priority = Priority::default().with_field(field.as_bytes());
            assert_eq!(priority, Priority::new(urgency, incremental), "{field}");
            assert_eq!(Priority::default().with_field(priority.to_string().as_bytes()), priority);
        }
    }
}
