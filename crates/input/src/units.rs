//! The quantities of the lab's flags and files: `5.7mbit`, `466 ms`, `5%`, `45KB`.

use std::{fmt, str::FromStr, time::Duration};

use clap::ValueEnum;
use fulmar_units::{Kind, split};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const TIME: Kind = Kind { example: "466ms or 2s", max: (86_400.0, "a day"), ..fulmar_units::TIME };
const SIZE: Kind = Kind { example: "45KB or 1200B", max: (4e9, "4GB"), ..fulmar_units::SIZE };
const RATE: Kind = Kind {
    units: &[("bit", 1.0), ("kbit", 1e3), ("mbit", 1e6), ("gbit", 1e9)],
    example: "5.7mbit or 400kbit",
    max: (1e11, "100gbit"),
};
const SHARE: Kind = Kind { units: &[("%", 0.01)], example: "5%", max: (1.0, "100%") };
const PACKETS: Kind = Kind {
    units: &[("packet", 1.0), ("packets", 1.0)],
    example: "4 packets",
    max: (1e6, "a million packets"),
};
const PRODUCTS: Kind = Kind { units: &[("bdp", 1.0)], example: "1bdp", max: (1e3, "1000bdp") };

/// A number with at most three decimals and no trailing zeros.
pub fn rounded(number: f64) -> f64 {
    (number * 1e3).round() / 1e3
}

/// A length of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        TIME.parse(text).map(|seconds| Self(Duration::from_nanos((seconds * 1e9).round() as u64)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs_f64() {
            seconds if seconds >= 1.0 => write!(f, "{} s", rounded(seconds)),
            seconds => write!(f, "{} ms", rounded(seconds * 1e3)),
        }
    }
}

/// A rate, or `unlimited`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Speed(pub Option<fulmar_link::Rate>);

impl FromStr for Speed {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self(None));
        }
        let (number, unit) = split(text);
        if unit.ends_with("B/s") || unit.ends_with("Bps") {
            return Err(format!("{text:?} may mean bytes; give bits, like {}", RATE.example));
        }
        let unit = unit.to_lowercase();
        let suffixes = ["bits/s", "bit/s", "bits", "bps", "b/s"];
        let prefix = suffixes.iter().find_map(|suffix| unit.strip_suffix(suffix));
        let unit = prefix.map_or(unit.clone(), |prefix| format!("{prefix}bit"));
        match RATE.combine(text, number, &unit)? {
            bits if bits < 1e3 => Err(format!("{text:?} is under the limit of 1kbit")),
            bits => Ok(Self(Some(fulmar_link::Rate::from_bits_per_second(bits.round() as u64)))),
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(rate) => write!(f, "{} Mbit/s", rounded(rate.bits_per_second() as f64 / 1e6)),
            None => f.write_str("unlimited"),
        }
    }
}

/// A percentage, held as a fraction from 0 to 1.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub struct Share(pub f64);

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        SHARE.parse(text).map(Self)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", rounded(self.0 * 100.0))
    }
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A number of bytes. A KB is 1,000 and a KiB 1,024.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        SIZE.parse(text).map(|bytes| Self(bytes.round() as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 as f64 {
            bytes if bytes >= 1e6 => write!(f, "{} MB", rounded(bytes / 1e6)),
            bytes if bytes >= 1e3 => write!(f, "{} KB", rounded(bytes / 1e3)),
            bytes => write!(f, "{bytes} B"),
        }
    }
}

/// The mean length of a burst of loss: `4 packets` or `20ms`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Burst(pub fulmar_link::Burst);

impl FromStr for Burst {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if PACKETS.fits(text) {
            Ok(Self(fulmar_link::Burst::Packets(PACKETS.parse(text)?)))
        } else if !TIME.fits(text) {
            Err(format!("{text:?} needs a unit of packets or time, like \"4 packets\" or 20ms"))
        } else {
            match text.parse::<Time>()?.0 {
                // Each fade costs a draw, whether or not a packet meets it.
                fade if fade.as_micros() < 100 => {
                    Err(format!("{text:?} is under the limit of 100us"))
                }
                fade => Ok(Self(fulmar_link::Burst::Time(fade))),
            }
        }
    }
}

/// The depth of a queue: `50 packets`, `0.25bdp`, `64KB` or `200ms`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Buffer {
    /// A number of packets.
    Packets(f64),
    /// A multiple of the bandwidth-delay product.
    Products(f64),
    /// As many full packets as leave in this time.
    Time(Duration),
}

impl FromStr for Buffer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if PACKETS.fits(text) {
            PACKETS.parse(text).map(Self::Packets)
        } else if PRODUCTS.fits(text) {
            PRODUCTS.parse(text).map(Self::Products)
        } else if SIZE.fits(text) {
            SIZE.parse(text).map(|bytes| Self::Packets(bytes / fulmar_link::FULL_PACKET as f64))
        } else if TIME.fits(text) {
            text.parse().map(|Time(time)| Self::Time(time))
        } else {
            Err(format!("{text:?} needs a unit, like \"50 packets\", 0.25bdp, 64KB or 200ms"))
        }
    }
}

/// From one time to a later one: `1s..3s`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Period(pub Duration, pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (start, end) =
            text.split_once("..").ok_or_else(|| format!("{text:?} is not a period like 1s..3s"))?;
        match (start.parse()?, end.parse()?) {
            (Time(start), Time(end)) if start < end => Ok(Self(start, end)),
            _ => Err(format!("{text:?} doesn't end after it starts")),
        }
    }
}

/// A time, and the value that holds from then on: `2s=1mbit`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Step<T>(pub Duration, pub T);

impl<T: FromStr<Err: fmt::Display>> FromStr for Step<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (time, value) =
            text.split_once('=').ok_or_else(|| format!("{text:?} is not a step like 2s=VALUE"))?;
        let value = value.trim().parse().map_err(|error| format!("in {text:?}, {error}"))?;
        Ok(Self(time.parse::<Time>()?.0, value))
    }
}

/// When a black hole opens: `handshake`, or a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Onset {
    /// QUIC's handshake packets pass, and no others.
    AfterHandshake,
    /// This long after the link's first packet.
    At(Duration),
}

impl FromStr for Onset {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("handshake") {
            return Ok(Self::AfterHandshake);
        }
        text.parse().map(|Time(at)| Self::At(at)).map_err(|error| error + ", or handshake")
    }
}

/// Reads a string or a bare number with `FromStr`, so that both get the same messages.
fn deserialize_text<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err = String>,
{
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Float(number) => number.to_string(),
        other => {
            return Err(de::Error::custom(format_args!("expected text, not {}", other.type_str())));
        }
    };
    text.parse().map_err(de::Error::custom)
}

/// Reads one of an enum's names, in any letter case.
pub fn keyword<'de, D: Deserializer<'de>, T: ValueEnum>(deserializer: D) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)?;
    T::from_str(text.trim(), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        de::Error::custom(format_args!("{text:?} is not one of {}", names.join(", ")))
    })
}

/// Gives types that have `FromStr` a matching `Deserialize`.
macro_rules! deserialize_from_str {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize_text(deserializer)
            }
        }
    )*};
}

deserialize_from_str!(Time, Speed, Share, Size, Burst, Buffer, Period, Onset);
deserialize_from_str!(Step<Speed>, Step<Time>, Step<u16>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_agree() {
        for text in ["5.7mbit", "5.7Mbps", " 5.7 mbit ", "5.7 Mbit/s", "5700kbps", "5.7\u{a0}MBPS"]
        {
            assert_eq!(text.parse::<Speed>().unwrap().to_string(), "5.7 Mbit/s", "{text}");
        }
        for text in ["5%", "5 %", "5.0%"] {
            assert_eq!(text.parse(), Ok(Share(0.05)));
        }
        assert_eq!("0".parse(), Ok(Share(0.0)));
        assert_eq!("0.466 S".parse(), Ok(Time(Duration::from_millis(466))));
        assert_eq!("45_000 B".parse::<Size>(), "45kb".parse());
        assert_eq!("15KB".parse(), Ok(Buffer::Packets(10.0)));
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let cases = [
            ("5".parse::<Share>().unwrap_err(), "needs a unit"),
            ("0.05".parse::<Share>().unwrap_err(), "needs a unit"),
            ("101%".parse::<Share>().unwrap_err(), "limit of 100%"),
            ("-1%".parse::<Share>().unwrap_err(), "negative"),
            ("nan%".parse::<Share>().unwrap_err(), "no number"),
            ("1,500kbit".parse::<Speed>().unwrap_err(), "comma"),
            ("5 MB/s".parse::<Speed>().unwrap_err(), "bytes"),
            ("5mb".parse::<Speed>().unwrap_err(), "unknown unit"),
            ("0".parse::<Speed>().unwrap_err(), "limit of 1kbit"),
            ("4".parse::<Burst>().unwrap_err(), "packets or time"),
            ("2s".parse::<Step<Time>>().unwrap_err(), "not a step"),
            ("2s=5".parse::<Step<Speed>>().unwrap_err(), "needs a unit"),
            ("3s..1s".parse::<Period>().unwrap_err(), "doesn't end after"),
        ];
        for (message, cause) in cases {
            assert!(message.contains(cause), "{message}");
        }
    }
}
