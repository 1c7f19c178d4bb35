//! Reads quantities as people write them, in flags and in files: `466 ms`, `45KB`, `1.5 GiB`.
//!
//! Letter case and a space before the unit don't matter. Only 0 may stand without a unit.

#![forbid(unsafe_code)]

/// How one kind of quantity is written.
#[derive(Debug, Clone, Copy)]
pub struct Kind {
    /// Each unit, in lower case, with its worth in the kind's base unit.
    pub units: &'static [(&'static str, f64)],
    /// What an error suggests.
    pub example: &'static str,
    /// The greatest value, and how an error writes it.
    pub max: (f64, &'static str),
}

/// Times, in seconds.
pub const TIME: Kind = Kind {
    units: &[
        ("us", 1e-6),
        ("µs", 1e-6),
        ("ms", 1e-3),
        ("msec", 1e-3),
        ("s", 1.0),
        ("sec", 1.0),
        ("m", 60.0),
        ("min", 60.0),
        ("h", 3600.0),
        ("d", 86_400.0),
    ],
    example: "500ms, 30s or 10m",
    max: (366.0 * 86_400.0, "a year"),
};

/// Sizes, in bytes.
pub const SIZE: Kind = Kind {
    units: &[
        ("b", 1.0),
        ("byte", 1.0),
        ("bytes", 1.0),
        ("kb", 1e3),
        ("mb", 1e6),
        ("gb", 1e9),
        ("tb", 1e12),
        ("kib", (1u64 << 10) as f64),
        ("mib", (1u64 << 20) as f64),
        ("gib", (1u64 << 30) as f64),
        ("tib", (1u64 << 40) as f64),
    ],
    example: "64KiB or 1GB",
    max: (1e18, "a million TB"),
};

/// Splits `5.7 Mbit` into `5.7` and `Mbit`.
pub fn split(text: &str) -> (&str, &str) {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && !".,_+-".contains(c));
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    (number, unit.trim())
}

impl Kind {
    fn worth(&self, unit: &str) -> Option<f64> {
        let unit = unit.to_lowercase();
        self.units.iter().find(|(name, _)| *name == unit).map(|&(_, worth)| worth)
    }

    /// Whether `text` has one of these units.
    pub fn fits(&self, text: &str) -> bool {
        self.worth(split(text).1).is_some()
    }

    /// The quantity in the base unit, or what is wrong with it.
    pub fn parse(&self, text: &str) -> Result<f64, String> {
        let (number, unit) = split(text);
        self.combine(text, number, unit)
    }

    /// The same, for a `text` that the caller has [`split`].
    pub fn combine(&self, text: &str, number: &str, unit: &str) -> Result<f64, String> {
        let wrong = |cause: &str| format!("{text:?} {cause}; write it like {}", self.example);
        if number.contains(',') {
            return Err(wrong("has a comma, which could mark decimals or thousands"));
        }
        let number: f64 = number.replace('_', "").parse().map_err(|_| wrong("has no number"))?;
        let value = match self.worth(unit) {
            _ if number < 0.0 => return Err(wrong("is negative")),
            Some(worth) => number.abs() * worth,
            None if !unit.is_empty() => return Err(wrong("has an unknown unit")),
            None if number == 0.0 => 0.0,
            None => return Err(wrong("needs a unit")),
        };
        if value > self.max.0 {
            return Err(format!("{text:?} is over the limit of {}", self.max.1));
        }
        Ok(value)
    }
}
