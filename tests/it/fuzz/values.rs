//! Short values: of flags, queries and headers.

use chrono::{DateTime, Utc};
use floodwall_harness::fuzz_text;
use floodwall_idgen::{Layout, LayoutSpec};
use floodwall_model::documents::Percent;
use floodwall_model::{Address, DocumentName, TraceParent, duration};
use floodwall_store::Key;
use floodwall_switches::Rollout;

const CASES: u64 = 5000;

#[test]
fn an_address_can_stand_in_a_url() {
    fuzz_text(CASES, &["10.0.0.7:8080", "shop_1.internal:80", "[2001:db8::7]:443"], |text| {
        let Ok(address) = Address::new(text) else { return false };
        let authority: http::uri::Authority = text.parse().unwrap();
        assert_eq!(authority.port_u16(), Some(address.host_and_port().1));
        true
    });
}

#[test]
fn a_name_comes_back_from_a_key() {
    fuzz_text(CASES, &["team/app-1.yaml", "100%2F 结账"], |text| {
        assert_eq!(Key::new("a").join(text).below("a"), Some([text.into()]));
        DocumentName::new(text).is_ok()
    });
}

#[test]
fn a_percentage_or_duration_is_read_back_as_it_prints() {
    fuzz_text(CASES, &["12.5", "100%"], |text| {
        text.parse().inspect(|share: &Percent| assert_eq!(share.to_string().parse(), Ok(*share))).is_ok()
    });
    fuzz_text(CASES, &["1h 30m", "1.5s", "2s500ms"], |text| {
        let printed = |length: &_| humantime::format_duration(*length).to_string();
        duration::parse(text).inspect(|length| assert_eq!(duration::parse(&printed(length)), Ok(*length))).is_ok()
    });
}

#[test]
fn trace_headers_and_labels() {
    let headers = ["00", "01"].map(|version| format!("{version}-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"));
    fuzz_text(CASES, &headers, |text| TraceParent::parse(text).inspect(|parent| assert_ne!(parent.trace, 0)).is_some());
    fuzz_text(CASES, &["zone=a,tier=canary-1"], |text| Rollout::parse_labels(text).is_ok());
}

#[test]
fn a_layout_is_read_back_as_it_prints_and_takes_any_id_apart() {
    const NOW: i64 = 1_780_000_000_000;
    let samples = [
        "twitter,floor=1234",
        "javascript,floor=9000000",
        "epoch=2020-01-01T00:00:00.001Z,tick=10ms,time_bits=39,tag_bits=4,machine_bits=8,sequence_bits=12,floor=7",
    ];
    let resolve = |text: &str| text.parse().and_then(|spec: LayoutSpec| spec.resolve(NOW));
    let exercise = |layout: &Layout| {
        assert_eq!(resolve(&layout.to_string()).as_ref(), Ok(layout));
        let all = layout.range(DateTime::<Utc>::MIN_UTC, DateTime::<Utc>::MAX_UTC).unwrap();
        assert_eq!(layout.decode(*all.end()).unwrap().time, layout.last_date());
        assert!(layout.peak_rate() > 0 && layout.tag(u32::MAX).is_err());
        drop(layout.decode(i64::MAX));
    };
    fuzz_text(CASES, &samples, |text| resolve(text).inspect(exercise).is_ok());
}
