//! A number of bytes, as people read and type it.

use std::fmt;
use std::str::FromStr;

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// Bytes. It reads `512MiB` or `2 GB`, and shows as `1.5 GiB`. A plain number is refused, since few would mean bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        write!(f, "{} {}", (self.0 as f64 / (1_u64 << (10 * power)) as f64 * 10.0).round() / 10.0, UNITS[power])
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.trim().to_lowercase();
        let factor = (0..).zip(UNITS).find_map(|(power, name)| match name.to_lowercase() {
            binary if unit == binary => Some(1024_f64.powi(power)),
            binary => (unit == binary.replace('i', "")).then(|| 1000_f64.powi(power)),
        });
        let bytes = number.trim().parse::<f64>().ok().zip(factor).map(|(number, factor)| number * factor);
        let bytes = bytes.filter(|bytes| (0.0..=2_f64.powi(50)).contains(bytes));
        bytes.map(|bytes| Self(bytes as u64)).ok_or_else(|| format!("{text:?} is not a size such as 512MiB or 2GB"))
    }
}

#[test]
fn sizes_read_in_any_case_and_show_in_the_largest_unit() {
    let read = |text: &str| text.parse().ok().map(|Size(bytes)| bytes);
    assert_eq!(["512MiB", " 1.5 gib ", "2GB", "17B"].map(read), [512 << 20, 3 << 29, 2_000_000_000, 17].map(Some));
    assert_eq!(["", "512", "512M", "-1", "MiB", "1e9", "9999999TiB"].map(read), [None; 7]);
    assert_eq!(
        [0, 1023, 256 << 20, 3 << 29].map(|bytes| Size(bytes).to_string()),
        ["0 B", "1023 B", "256 MiB", "1.5 GiB"]
    );
}
