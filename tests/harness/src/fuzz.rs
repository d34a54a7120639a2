//! Feeds a parser seeded mutations of valid input.
//!
//! `FLOODWALL_FUZZ_SCALE` multiplies the number of cases, and `FLOODWALL_FUZZ_SEED` chooses others.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use fastrand::Rng;

/// The edges of the types that numbers are read into.
const NUMBERS: &str = "0 -0 1 -1 2 3 0.5 1e-9 1e-320 0.9999999999999999 63 64 255 256 1000 65535 65536 1e9 1e12 \
    2147483647 2147483648 -2147483649 4294967295 4294967296 9007199254740993 253402300799999 9223372036854775807 \
    9223372036854775808 -9223372036854775808 18446744073709551615 18446744073709551616 1e19 1e308 -1e308 1e999 \
    340282366920938463463374607431768211456 007 +1 0x10 NaN inf";

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "", " ", "*", ".", "..", "null", "true", "false", "[]", "{}", "结账", "İß", "\u{1f30a}", "\u{feff}", "\u{2028}",
    "0s", "1ns", "366d", "584542046090y", "18446744073709551615s", "18446744073709551615s 1000ms",
    "0000-01-01T00:00:00Z", "9999-12-31T23:59:60.999Z", "+262142-12-31T23:59:59Z", "-262143-01-01T00:00:00+23:59",
];

#[rustfmt::skip]
const MARKS: &[&[u8]] = &[
    b"\0", b"\xff", b"\xe7\xbb", b"\n", b"\r\n", b"\t", b" ", b"\"", b"'", b"\\", b"\\ud800", b",", b":", b"=", b"-", b".",
    b"/", b"%", b"%00", b"%ff", b"%2F", b"&", b"#", b"?", b"@", b"[", b"]", b"{", b"}", b"/*", b"---\n", b"&a ", b"*a", b"<<: ",
    b"!!binary ",
];

const NESTINGS: [(&str, &str); 4] = [("[", "]"), ("{\"a\":", "}"), ("{a=", "}"), ("- ", "")];

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Gives `accepts` each of `samples`, which it must accept, and then `cases` mutations, on which it must not panic.
/// A panic on this thread counts even if it is caught, as a task's is by its runtime.
pub fn fuzz(cases: u64, samples: &[impl AsRef<[u8]>], mut accepts: impl FnMut(&[u8]) -> bool) {
    notice_panics();
    let samples: Vec<_> = samples.iter().map(AsRef::as_ref).collect();
    let mut attempt = |input: &[u8]| {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| accepts(input))).ok();
        outcome.filter(|_| !HAS_PANICKED.take()).unwrap_or_else(|| panic!("it panics on {:.3000}", shown(input)))
    };
    for sample in &samples {
        assert!(attempt(sample), "the sample {} is refused", shown(sample));
    }
    let mut random = Rng::with_seed(setting("FLOODWALL_FUZZ_SEED"));
    let cases = cases * setting("FLOODWALL_FUZZ_SCALE");
    let accepted = (0..cases).filter(|_| attempt(&mutation(&mut random, &samples))).count();
    println!("{accepted} of {cases} mutations are accepted");
}

/// [`fuzz`] for a parser of text.
pub fn fuzz_text(cases: u64, samples: &[impl AsRef<[u8]>], mut accepts: impl FnMut(&str) -> bool) {
    fuzz(cases, samples, |bytes| accepts(&String::from_utf8_lossy(bytes)));
}

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn shown(input: &[u8]) -> String {
    input.escape_ascii().to_string()
}

fn notice_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    HAS_PANICKED.set(false);
}

fn mutation(random: &mut Rng, samples: &[&[u8]]) -> Vec<u8> {
    let mut input = random.choice(samples).unwrap().to_vec();
    for _ in 0..random.choice([1, 1, 1, 2, 2, 4]).unwrap() {
        let (place, replacement) = edit(random, &input, samples);
        input.splice(place, replacement);
    }
    input
}

/// Most edits keep the syntax whole, so that they reach the code behind it.
fn edit(random: &mut Rng, input: &[u8], samples: &[&[u8]]) -> (Range<usize>, Vec<u8>) {
    let other = *random.choice(samples).unwrap();
    let (number, word) = (run_of(random, input, is_of_number), run_of(random, input, is_of_word));
    let span = span_of(random, input);
    match random.u8(..16) {
        0..6 => (number, random.choice(Vec::from_iter(NUMBERS.split(' '))).unwrap().into()),
        6..8 => (word, random.choice(WORDS).unwrap().as_bytes().into()),
        8..10 => (word, other[run_of(random, other, is_of_word)].into()),
        10 => (span.start..span.start, random.choice(MARKS).unwrap().to_vec()),
        11 => (span, other[span_of(random, other)].into()),
        12 => (span.start..random.choice([span.end, input.len()]).unwrap(), Vec::new()),
        13 => (span.start..input.len().min(span.start + 1), vec![random.u8(..)]),
        14 => (span.clone(), input[span].repeat(random.choice([2, 2, 70, 300]).unwrap())),
        _ => {
            let ((open, close), depth) = (random.choice(NESTINGS).unwrap(), random.choice([1, 60, 130, 5000]).unwrap());
            (number, format!("{}1{}", open.repeat(depth), close.repeat(depth)).into())
        }
    }
}

fn is_of_number(byte: &u8) -> bool {
    byte.is_ascii_digit() || *byte == b'.'
}

fn is_of_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._".contains(byte)
}

fn span_of(random: &mut Rng, input: &[u8]) -> Range<usize> {
    let start = random.usize(..=input.len());
    start..input.len().min(start + random.usize(1..30))
}

/// One of the runs of bytes that `belong` together, or the input's end if it has none.
fn run_of(random: &mut Rng, input: &[u8], belongs: fn(&u8) -> bool) -> Range<usize> {
    let starts = (0..input.len()).filter(|at| belongs(&input[*at]) && (*at == 0 || !belongs(&input[at - 1])));
    let start = random.choice(Vec::from_iter(starts)).unwrap_or(input.len());
    start..start + input[start..].iter().take_while(|byte| belongs(byte)).count()
}
