//! Files as teams have them, and the names that their rules get.

use floodwall_bridges::sentinel::{Format, MAX_FILE_BYTES, is_imported};

use super::*;

fn names(import: &Import) -> Vec<&str> {
    import.rules.keys().map(String::as_str).collect()
}

#[test]
fn a_file_edited_by_hand_or_saved_from_the_dashboard_reads_as_a_clean_one() {
    let clean = imported(r#"[{"resource": "r", "paramIdx": 0, "count": 5}]"#);
    for text in [
        "\u{feff}[\r\n{\"resource\": \"r\",\r\n\"paramIdx\": 0, \"count\": 5.0}\r\n]\r\n",
        "// for the sale\n[{resource: 'r', /* the user */ paramIdx: 0, count: 5,},]",
        r#"[{"Resource": "r", "param_idx": "0", "COUNT": " 5 ", "clusterMode": "false", "burstCount": "", "grade": null}]"#,
        r#"{"resource": "r", "paramIdx": 0, "count": 5}"#,
        r#"[{"id": 3, "app": "shop", "port": 8719, "gmtCreate": 1, "rule": {"resource": "r", "paramIdx": 0, "count": 5}}]"#,
        r#"{"success": true, "code": 0, "data": [{"rule": {"resource": "r", "paramIdx": 0, "count": 5}}]}"#,
    ] {
        assert_eq!(json!(imported(text)), json!(clean), "{text}");
    }
}

#[test]
fn the_fields_tell_the_format_and_the_name_settles_doubts() {
    use Format::*;
    for (name, rules, format) in [
        ("a", json!([{"resource": "r", "limitApp": "x", "strategy": 0}]), JavaAuthority),
        ("a", json!([{"resource": "r", "count": 1}]), JavaFlow),
        ("a", json!([{"resource": "r", "count": 1}, {"timeWindow": 1}]), JavaDegrade),
        ("flow.json", json!([{"resource": "r", "count": 1, "timeWindow": 1}]), JavaDegrade),
        ("degrade/flow.json", json!([{"resource": "r", "count": 1}]), JavaFlow),
        ("shop-gw-flow.json", json!([{"resource": "r", "count": 1}]), JavaGateway),
        ("a", json!([{"resource": "r", "threshold": 1}]), GoFlow),
        ("Isolation.json", json!([{"resource": "r", "threshold": 1}]), GoIsolation),
        ("a", json!([{"resource": "r", "threshold": 1, "strategy": 1}]), GoBreaker),
        ("degrade", json!([{"resource": "r", "count": 1, "timeWindow": 1, "controlBehavior": 0}]), JavaDegrade),
    ] {
        assert_eq!(file(name, &rules).format(), Some(format), "{name}: {rules}");
    }
    assert_eq!(file("a", "[]").format(), None);
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_the_cause() {
    for (text, cause) in [
        (&b"[{\"count\": 1},\n {\"count\": 1 000}]"[..], "line 2"),
        (b"", "is empty"),
        (b"7", "array"),
        (b"[{\"count\": 1}, 7]", "rule 2"),
        (b"\xff\xfe[\0]\0", "UTF-8"),
        (br#"[{"count": 1, "Count": 2}]"#, "same field"),
        (br#"{"name": "shop"}"#, "no Sentinel rules"),
        (br#"[{"apiName": "a", "predicateItems": []}]"#, "API groups"),
        (br#"[{"count": 1, "controlBehavior": 0}, {"count": 1, "timeWindow": 5}]"#, "--format"),
        ("[".repeat(100_000).as_bytes(), "depth"),
        (format!("[{}]", "{},".repeat(10_001)).as_bytes(), "at most 10000"),
        (&vec![b' '; MAX_FILE_BYTES + 1], "16 MiB"),
    ] {
        let detail = RuleFile::parse("a.json", text, None).unwrap_err().detail;
        assert!(detail.starts_with("a.json: ") && detail.contains(cause), "{detail}");
    }
}

#[test]
fn names_are_readable_and_never_change() {
    let import = imported(json!([
        {"resource": "GET:/orders/{id}", "count": 20},
        {"resource": "结账", "limitApp": "shop", "grade": 0, "count": 3},
    ]));
    assert_eq!(names(&import), ["sentinel.concurrency.结账.shop.4839756a", "sentinel.rate.GET-orders-id.98488f90"]);
    assert!(names(&import).into_iter().all(is_imported));
    assert_eq!(["sentinel.mine", "sentinel.rate.checkout", "rate.a.0123abcd"].map(is_imported), [false; 3]);
}

#[test]
fn different_rules_get_different_names_whatever_they_are_imported_with() {
    let long = "é".repeat(120);
    let first = || file("a", json!([{"resource": "a/b", "count": 1}, {"resource": format!("{long}1"), "count": 1}]));
    let second = || {
        let rules = [("a/b", 1), ("a/b", 2), ("a:b", 1), (&format!("{long}2"), 1)];
        file("b", json!(rules.map(|(resource, count)| json!({"resource": resource, "count": count}))))
    };
    let both = import(&[first(), second()]);
    assert_eq!(json!(both), json!(import(&[second(), first()])));
    assert_eq!(both.rules.len(), 5);
    for (name, alone) in [first(), second()].into_iter().flat_map(|file| import(&[file]).rules) {
        assert_eq!(both.rules[&name].rule, alone.rule);
        floodwall_model::DocumentName::new(&name).unwrap();
    }
}

#[test]
fn each_application_of_an_export_keeps_its_own_first_rule() {
    let entity = |app| json!({"app": app, "rule": {"resource": "r", "limitApp": app, "strategy": 1}});
    let document = json!([entity("shop"), entity("pay")]);
    assert_eq!(imported(&document).rules.len(), 2);
    assert_noted(document, "several applications");
}
