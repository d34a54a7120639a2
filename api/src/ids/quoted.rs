//! A batch of IDs as JSON. Neighbours share all but their last digits, so only those are worked out anew.

const LONGEST: usize = r#""9223372036854775807","#.len();

/// `{"ids":["1","2"]}`.
pub(super) fn list(ids: &[i64]) -> Vec<u8> {
    let mut json = Vec::with_capacity(16 + ids.len() * LONGEST);
    json.extend(br#"{"ids":["#);
    for run in ids.chunk_by(|a, b| a / 100 == b / 100 && *a >= 100) {
        let start = json.len();
        json.push(b'"');
        serde_json::to_writer(&mut json, &run[0]).expect("writing to memory cannot fail");
        json.extend(br#"","#);
        let width = json.len() - start;
        while let missing @ 1.. = start + run.len() * width - json.len() {
            json.extend_from_within(start..start + missing.min(json.len() - start));
        }
        for (quoted, id) in json[start..].chunks_exact_mut(width).zip(run).skip(1) {
            let last_two = (id % 100) as u8;
            quoted[width - 4..width - 2].copy_from_slice(&[b'0' + last_two / 10, b'0' + last_two % 10]);
        }
    }
    json.pop_if(|last| *last == b',');
    json.extend(b"]}");
    json
}

#[test]
fn it_writes_what_serde_would() {
    for first in [0, 95, 990, 999_999_950, 1 << 60, i64::MAX - 300 * 37] {
        for (count, step) in [(0, 1), (1, 1), (300, 1), (300, 4), (300, 37)] {
            let ids: Vec<_> = (0..count).map(|n| first + n * step).collect();
            let expected = serde_json::json!({"ids": ids.iter().map(i64::to_string).collect::<Vec<_>>()});
            assert_eq!(String::from_utf8(list(&ids)).unwrap(), expected.to_string());
        }
    }
}
