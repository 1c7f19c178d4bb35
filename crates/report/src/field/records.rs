//! Reads request records, one line of JSON each, as a stream.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use fulmar_input::InputError;
use serde::Deserialize;

const FORMAT: u32 = 1;
/// A record is some 500 bytes.
const MAX_LINE: u64 = 1_000_000;

/// The fields that a report needs. Others are passed over.
#[derive(Debug, Deserialize)]
pub(super) struct Record<'a> {
    format: u32,
    pub(super) time_ms: u64,
    #[serde(borrow)]
    pub(super) install_id: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) arm: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) network: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) host: Cow<'a, str>,
    #[serde(default)]
    pub(super) tags: BTreeMap<String, String>,
    protocol: Option<Cow<'a, str>>,
    why: Option<Cow<'a, str>>,
    pub(super) error: Option<Cow<'a, str>>,
    pub(super) first_byte_ms: Option<f64>,
    pub(super) last_byte_ms: Option<f64>,
}

impl Record<'_> {
    fn has_outcome(&self) -> bool {
        self.error.is_some() || self.last_byte_ms.is_some_and(|millis| millis >= 0.0)
    }

    /// Whether it was meant for HTTP/3 and ended on TCP.
    pub(super) fn fell_back(&self) -> bool {
        let never_meant = ["forced", "policy", "cleartext", "undiscovered", "tcp-trial", "ech"];
        self.protocol.as_deref().is_some_and(|protocol| protocol != "h3")
            && self.why.as_deref().is_some_and(|why| !never_meant.contains(&why))
    }
}

/// Lines that were not records.
#[derive(Debug, Default, serde::Serialize)]
pub(super) struct Skipped {
    pub(super) lines: u64,
    /// The place and the cause of the first.
    pub(super) first: Option<String>,
}

/// Hands each record of a file, or of standard input for `-`, to `take`.
///
/// An app that is killed leaves a cut line, and goes on after it when it next starts. So a damaged
/// line is counted and skipped wherever it is, unless the file has nothing else.
pub(super) fn read(
    path: &Path,
    skipped: &mut Skipped,
    mut take: impl FnMut(&Record<'_>) -> Result<(), String>,
) -> Result<(), InputError> {
    let fail = |error: io::Error| InputError::in_file(path, error);
    let file: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(fail)?)
    };
    let mut file = BufReader::with_capacity(1 << 16, file);
    match file.fill_buf().map_err(fail)? {
        [0xef, 0xbb, 0xbf, ..] => file.consume(3),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
            return Err(InputError::in_file(path, "is UTF-16; save it as UTF-8"));
        }
        [b'[', ..] => {
            return Err(InputError::in_file(
                path,
                "is a JSON array; jq -c '.[]' gives one record a line",
            ));
        }
        [0x1f, 0x8b, ..] => {
            return Err(InputError::in_file(
                path,
                "is gzipped; pipe it in: zcat FILE | fulmar report -",
            ));
        }
        _ => {}
    }
    let (mut line, mut records, mut damage) = (Vec::new(), 0u64, None);
    for number in 1u64.. {
        let at =
            |message: &str| InputError::in_file(path, format_args!("line {number}: {message}"));
        line.clear();
        match file.by_ref().take(MAX_LINE).read_until(b'\n', &mut line).map_err(fail)? as u64 {
            0 => break,
            MAX_LINE => return Err(at("is over 1 MB; records are one JSON object a line")),
            _ if line.trim_ascii().is_empty() => continue,
            _ => {}
        }
        match serde_json::from_slice::<Record<'_>>(&line) {
            Ok(record) if record.format == FORMAT && record.has_outcome() => {
                take(&record).map_err(|message| at(&message))?;
                records += 1;
            }
            parsed => {
                #[derive(Deserialize)]
                struct Head {
                    format: u32,
                }
                if let Some(Head { format }) =
                    serde_json::from_slice(&line).ok().filter(|head: &Head| head.format != FORMAT)
                {
                    return Err(at(&format!(
                        "this fulmar reads records of format {FORMAT}, not {format}"
                    )));
                }
                let cut =
                    !line.ends_with(b"\n") && parsed.as_ref().is_err_and(serde_json::Error::is_eof);
                let cause = || {
                    parsed
                        .err()
                        .map(|error| error.to_string().replace(" at line 1 column", " at column"))
                };
                skipped.lines += 1;
                if cut {
                    skipped.first.get_or_insert_with(|| at("cut short").to_string());
                } else if damage.is_none() {
                    let error = damage.insert(at(&format!(
                        "not a request record: {}",
                        cause().unwrap_or("it has neither a time nor an error".into())
                    )));
                    skipped.first.get_or_insert_with(|| error.to_string());
                }
            }
        }
    }
    damage.filter(|_| records == 0).map_or(Ok(()), Err)
}
