//! PEM files as people save them.

/// The text of a file of certificates, ready for a TLS library. Those skip a first line that has a byte order
/// mark, and take a file with no certificate as trusting nobody, both in silence.
pub fn certificates(file: &[u8]) -> Result<&str, &'static str> {
    let text = str::from_utf8(file).unwrap_or_default().trim_start_matches('\u{feff}');
    text.contains("-----BEGIN CERTIFICATE-----").then_some(text).ok_or("it holds no PEM certificate")
}
