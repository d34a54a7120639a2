use serde_json::json;

use super::*;

fn registration(body: Value) -> Result<DurableRegistration, Problem> {
    let definition: Definition = read(body.to_string().as_bytes())?;
    Ok(definition.into_registration(Namespace::default(), "2001:db8::7".parse().unwrap())?.1)
}

fn with_check(check: Value) -> Result<DurableRegistration, Problem> {
    registration(json!({"Name": "web", "Address": "192.0.2.7", "Port": 80, "Check": check}))
}

#[test]
fn names_are_read_in_any_case_and_metadata_is_kept_as_it_is() {
    let body = json!({"name": "web", "ID": "", "PORT": 80, "Tags": null, "meta": {"Git_Ref": ""}, "Check": {"TTL": null},
        "checks": [{"ttl": "1m30s", "check_id": "beat", "deregister_critical_service_after": "1.5h"}]});
    let DurableRegistration { instance, durable, status } = registration(body).unwrap();
    assert_eq!(instance.address.as_str(), "[2001:db8::7]:80");
    assert_eq!(instance.metadata, BTreeMap::from([("Git_Ref".into(), String::new())]));
    assert_eq!((instance.ttl, status), (Some(Duration::from_secs(90)), None));
    assert_eq!((durable.check_id.as_deref(), durable.deregister_after.as_secs()), (Some("beat"), 5400));
}

#[test]
fn a_check_keeps_its_port_and_path() {
    for (check, protocol, port, path) in [
        (
            json!({"HTTP": "http://192.0.2.7:81/health?a=b", "Header": {}, "Interval": "5s"}),
            Protocol::Http,
            81,
            "/health?a=b",
        ),
        (json!({"HTTP": "http://localhost", "Interval": 5_000_000_000_u64}), Protocol::Http, 80, "/"),
        (json!({"TCP": "127.0.0.1:82", "Interval": "5000ms"}), Protocol::Tcp, 82, ""),
        (json!({"GRPC": "192.0.2.7:83/shop.Cart", "Interval": "5s"}), Protocol::Grpc, 83, "shop.Cart"),
    ] {
        let probe = with_check(check).unwrap().instance.check.unwrap();
        assert_eq!(
            (probe.protocol, probe.port, &*probe.path, probe.interval.as_secs()),
            (protocol, Some(port), path, 5)
        );
    }
}

#[test]
fn of_several_checks_the_ttl_check_keeps_its_number() {
    let (ttl, tcp) = (json!({"TTL": "5s"}), json!({"TCP": "localhost:80", "Interval": "5s"}));
    for (checks, id) in [([&ttl, &tcp], "service:web:1"), ([&tcp, &ttl], "service:web:2")] {
        let registered = registration(json!({"Name": "web", "Port": 80, "Checks": checks})).unwrap();
        assert_eq!(registered.durable.check_id.as_deref(), Some(id));
    }
    assert!(registration(json!({"Name": "web", "Port": 80, "Checks": [ttl, ttl]})).is_err());
}

#[test]
fn a_check_that_would_mean_something_else_here_is_refused() {
    for (check, cause) in [
        (json!({"HTTP": "http://192.0.2.8/health", "Interval": "5s"}), "own host"),
        (json!({"HTTP": "https://192.0.2.7/health", "Interval": "5s"}), "TLS"),
        (json!({"HTTP": "http://192.0.2.7/", "Method": "POST", "Interval": "5s"}), "plain GET"),
        (json!({"HTTP": "http://192.0.2.7/"}), "Interval"),
        (json!({"Args": ["check.sh"]}), "no other kind"),
        (json!({"TTL": "soon"}), "check.ttl"),
    ] {
        let detail = with_check(check).unwrap_err().detail;
        assert!(detail.contains(cause), "{detail}");
    }
}

#[test]
fn a_fuzzed_definition_is_read_or_refused() {
    let samples = [
        json!({"Name": "web", "Port": 80, "Tags": ["a"], "Meta": {"v": "1"}, "Weights": {"Passing": 3},
            "Checks": [{"TTL": "1m30s", "Status": "passing"}, {"TCP": "[::1]:81", "Interval": 5_000_000_000_u64}]}),
        json!({"name": "web", "address": "192.0.2.7", "port": 80, "check": {"http": "http://192.0.2.7:81/up?a=1",
            "interval": "5s", "timeout": "1.5s", "deregister_critical_service_after": "90m"}}),
        json!({"Name": "web", "Port": 80, "Check": {"GRPC": "localhost:83/shop.Cart", "Interval": "5s"}}),
    ];
    floodwall_harness::fuzz(3000, &samples.map(|sample| sample.to_string()), |body| {
        let origin = "2001:db8::7".parse().unwrap();
        read(body).and_then(|definition: Definition| definition.into_registration(Namespace::default(), origin)).is_ok()
    });
}
