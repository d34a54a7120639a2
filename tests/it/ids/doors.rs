//! Taking and reading IDs over REST, gRPC and the command line.

use chrono::{DateTime, TimeDelta, Utc};
use floodwall_client::ErrorKind;
use floodwall_harness::{ADMIN_TOKEN, Backing, Output, Rest, on_both_stores};
use floodwall_idgen::Preset;
use floodwall_proto::v1::ids_client::IdsClient;
use floodwall_proto::v1::{DecodeIdRequest, IdRangeRequest, NextRequest};
use serde_json::{Value, json};
use tonic::Request;
use tonic::transport::Channel;

use super::{assert_rising, take};
use crate::{sdk, start};

on_both_stores!(every_door_issues_from_one_rising_sequence);

fn signed<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.metadata_mut().insert("authorization", format!("Bearer {ADMIN_TOKEN}").parse().unwrap());
    request
}

async fn every_door_issues_from_one_rising_sequence(backing: Backing) {
    let server = start(&backing).await;
    let mut ids = take(&server.admin, "").await;
    assert_eq!(server.admin.metric("floodwall_ids_waits_total").await, 0.0, "the first ID does not wait");
    let mut grpc = IdsClient::new(Channel::from_shared(server.url.clone()).unwrap().connect_lazy());
    ids.extend(grpc.next(signed(NextRequest::default())).await.unwrap().into_inner().ids);
    ids.extend(take(&server.admin, "?count=100000").await);
    ids.extend(server.run(&["id", "--count", "3"]).await.ok().lines().map(|id| id.parse::<i64>().unwrap()));
    let client = sdk([&server.url]).connect().await.unwrap();
    ids.push(client.ids().next().await.unwrap());
    ids.extend(client.ids().batch(100_000).await.unwrap());

    assert_eq!(ids.len(), 200_006);
    assert_rising(&ids);
    assert_eq!(server.admin.metric("floodwall_ids_issued_total{generator=\"default\"}").await, 200_006.0);
    let holders = server.admin.get("/generators/default/machines").await.ok();
    let machine = holders["items"][0]["machine"].as_i64().unwrap();
    assert!(ids.iter().all(|id| id >> 12 & 1023 == machine), "the sequence has spilt into the machine bits");
    assert_eq!(server.admin.get("/audit").await.ok()["items"].as_array().unwrap().len(), 1, "claims are not audited");
}

#[tokio::test]
async fn every_door_decodes_and_gives_ranges_with_every_digit() {
    const ID: i64 = 636_507_967_185_264_641;
    let server = start(&Backing::Embedded).await;
    let mut grpc = IdsClient::new(Channel::from_shared(server.url.clone()).unwrap().connect_lazy());
    let (time_ms, machine, sequence) = ((ID >> 22) + 1_735_689_600_000, ID >> 12 & 1023, ID & 4095);
    let time = json!(DateTime::from_timestamp_millis(time_ms).unwrap());

    let decoded = json!({"time": time, "machine": machine, "sequence": sequence});
    assert_eq!(server.admin.get(&format!("/ids/{ID}")).await.ok(), decoded);
    let printed = server.run(&["id", "decode", &ID.to_string(), "--json"]).await.ok();
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), decoded);
    let wire = grpc.decode(signed(DecodeIdRequest { id: ID, generator: String::new() })).await.unwrap().into_inner();
    assert_eq!((wire.time_ms, wire.machine.into(), wire.sequence.into()), (time_ms, machine, sequence));

    let (first, last, time) = (ID >> 22 << 22, ID | ((1 << 22) - 1), time.as_str().unwrap());
    let range = server.admin.get(&format!("/generators/default/range?from={time}&to={time}")).await.ok();
    assert_eq!(range, json!({"first": first.to_string(), "last": last.to_string()}));
    assert_eq!(server.run(&["id", "range", time, time]).await.ok(), format!("first  {first}\nlast   {last}\n"));
    let period = IdRangeRequest { from_ms: time_ms, to_ms: time_ms, generator: String::new() };
    let wire = grpc.range(signed(period)).await.unwrap().into_inner();
    assert_eq!((wire.first, wire.last), (first, last));
    let whole_day = server.run(&["id", "range", "2025-01-01", "2025-01-01"]).await.ok();
    assert_eq!(whole_day, format!("first  0\nlast   {}\n", (86_400_000_i64 << 22) - 1));
}

#[tokio::test]
async fn an_id_holds_the_time_of_its_call() {
    let server = start(&Backing::Embedded).await;
    let (before, id, after) = (Utc::now(), take(&server.admin, "").await[0], Utc::now());
    let rounding = TimeDelta::milliseconds(3);
    assert!(Preset::Default.layout().range(before - rounding, after + rounding).unwrap().contains(&id));
}

#[tokio::test]
async fn bad_input_is_refused_with_its_field() {
    let server = start(&Backing::Embedded).await;
    for (query, status, field) in [
        ("count=0", 400, "count"),
        ("count=100001", 400, "count"),
        ("count=-1", 400, "count"),
        ("cuont=1", 400, "cuont"),
        ("tag=1", 400, "tag"),
        ("generator=none", 404, "generator"),
    ] {
        assert_eq!(server.admin.post(&format!("/ids?{query}"), Value::Null).await.problem(status)["field"], field);
    }
    for (path, field) in [
        ("/ids/-1", "id"),
        ("/ids/abc", "id"),
        ("/ids/9223372036854775808", "id"),
        ("/generators/default/range?from=2026-01-02T00:00:00Z&to=2026-01-01T00:00:00Z", "to"),
        ("/generators/default/range?from=2001-01-01T00:00:00Z&to=2002-01-01T00:00:00Z", "to"),
        ("/generators/default/range?from=2200-01-01T00:00:00Z&to=2201-01-01T00:00:00Z", "from"),
        ("/generators/default/range?from=monday&to=2026-01-01T00:00:00Z", "from"),
    ] {
        assert_eq!(server.admin.get(path).await.problem(400)["field"], field, "{path}");
    }
    assert_eq!(server.run(&["id", "--generator", "none"]).await.code, 3);
    assert_eq!(server.run(&["id", "--count", "0"]).await.code, 2);
}

#[tokio::test]
async fn each_operation_needs_its_role() {
    let server = start(&Backing::Embedded).await;
    let (viewer, service) = (server.token("viewer").await, server.token("service").await);
    Rest::anonymous(&server.url).post("/ids", Value::Null).await.problem(401);
    server.admin.with_token(&viewer).post("/ids", Value::Null).await.problem(403);
    server.admin.with_token(&viewer).get("/generators/default/machines").await.ok();
    let watcher = sdk([&server.url]).token(&viewer).connect().await.unwrap();
    assert_eq!(watcher.ids().local().await.unwrap_err().kind, ErrorKind::Forbidden);

    let service = server.admin.with_token(&service);
    take(&service, "").await;
    service.put("/generators/mine", json!({})).await.problem(403);
    service.delete("/clock-reports/any").await.problem(403);

    let bound = server.admin.post("/tokens", json!({"name": "team", "role": "admin", "namespace": "a"})).await.ok();
    let bound = server.admin.with_token(bound["token"].as_str().unwrap());
    take(&bound, "").await;
    bound.put("/generators/mine", json!({})).await.problem(403);
    bound.get("/generators/default/machines").await.problem(403);
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_fetches_ids_by_reflection() {
    let server = start(&Backing::Embedded).await;
    let mut grpcurl = std::process::Command::new("grpcurl");
    grpcurl.args(["-plaintext", "-H", &format!("Authorization: Bearer {ADMIN_TOKEN}"), "-d", r#"{"count": 3}"#]);
    grpcurl.args([server.url.trim_start_matches("http://"), "floodwall.v1.Ids/Next"]);
    assert_eq!(super::ids_in(&serde_json::from_str(&Output::of(grpcurl).await.ok()).unwrap()).len(), 3);
}
