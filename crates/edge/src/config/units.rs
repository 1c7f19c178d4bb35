//! Values that the configuration writes as text: sizes, times, hexadecimal and addresses.

use std::fmt;
use std::marker::PhantomData;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use fulmar_units::{SIZE, TIME, split};
use ipnet::IpNet;
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

/// A number of bytes: `4096`, `"64KiB"`, `"1.5 GB"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = split(text);
        SIZE.combine(text, number, if unit.is_empty() { "B" } else { unit }).map(|n| Self(n as u64))
    }
}

/// A length of time, of up to a year: `"500ms"`, `"30s"`, `"10m"`, `"1h"`, `"7d"`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Time(pub Duration);

impl Time {
    pub(super) const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        TIME.parse(text).map(|seconds| Self(Duration::from_secs_f64(seconds)))
    }
}

/// Bytes in hexadecimal.
#[derive(Clone, PartialEq, Eq)]
pub struct Hex(pub Vec<u8>);

impl FromStr for Hex {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let bytes = text.trim().as_bytes().chunks(2).map(|pair| match *pair {
            [high, low] => Some((digit(high)? << 4 | digit(low)?) as u8),
            _ => None,
        });
        bytes.collect::<Option<_>>().map(Self).ok_or("expected pairs of hexadecimal digits")
    }
}

impl fmt::Debug for Hex {
    /// It may be a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hex({} bytes)", self.0.len())
    }
}

/// An address, or a range such as `10.0.0.0/8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl FromStr for Network {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).ok_or("expected an address, or a range such as \"10.0.0.0/8\"")
    }
}

/// A value read from a string or a number with its `FromStr`.
struct Parsed<T>(T);

struct Parse<T>(PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Parse<T> {
    type Value = Parsed<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Parsed<T>, E> {
        text.trim().parse().map(Parsed).map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Parsed<T>, E> {
        self.visit_str(&number.to_string())
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Parse(PhantomData))
    }
}

pub(super) fn parsed<'de, T: FromStr<Err: fmt::Display>, D: Deserializer<'de>>(
    input: D,
) -> Result<T, D::Error> {
    Parsed::deserialize(input).map(|parsed| parsed.0)
}

macro_rules! deserialize_by_parsing {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                parsed(input)
            }
        }
    )*};
}

deserialize_by_parsing!(Size, Time, Hex, Network);

pub(super) fn addresses<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<SocketAddr>, D::Error> {
    let wrong =
        |text| format!("{text:?} is not an address such as \"[::]:443\" or \"0.0.0.0:443\"");
    let parse = |text: String| text.parse().map_err(|_| de::Error::custom(wrong(text)));
    list(input)?.into_iter().map(parse).collect()
}

/// A list of strings, or one string for a list of one.
pub(super) fn list<'de, T: FromStr<Err: fmt::Display>, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);

    impl<'de, T: FromStr<Err: fmt::Display>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string or a list of strings")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            Parse(PhantomData).visit_str(text).map(|one| vec![one.0])
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
            let next = || items.next_element::<Parsed<T>>().transpose();
            std::iter::from_fn(next).map(|item| item.map(|item| item.0)).collect()
        }
    }

    input.deserialize_any(List(PhantomData))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_read_in_any_case_and_refused_when_unclear() {
        assert_eq!("64kib".parse(), Ok(Size(65_536)));
        assert_eq!(" 1.5 GB".parse(), Ok(Size(1_500_000_000)));
        assert_eq!("250MS".parse(), Ok(Time(Duration::from_millis(250))));
        for bad in ["", "MB", "-1", "1e400", "1 M", "inf", "1,5GB"] {
            assert!(bad.parse::<Size>().is_err(), "{bad}");
        }
        for bad in ["30", "-1s", "400d", "NaNs"] {
            assert!(bad.parse::<Time>().is_err(), "{bad}");
        }
    }
}
