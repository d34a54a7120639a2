//! The gateways' check, called as a gateway that passes on all of its client's headers would.

use floodwall_harness::{ADMIN_TOKEN, Backing, Reply, Rest, Server, on_both_stores};
use reqwest::Method;
use serde_json::json;

use super::{degrade, deny, limit};
use crate::start;

on_both_stores!(a_limit_counts_each_address_apart_and_shares_its_count_with_check);

async fn check(server: &Server, query: &str, headers: &[(&str, &str)]) -> Reply {
    let request =
        Rest::anonymous(&server.url).request(Method::GET, &format!("/gateway/check?token={ADMIN_TOKEN}&{query}"));
    Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await
}

async fn a_limit_counts_each_address_apart_and_shares_its_count_with_check(backing: Backing) {
    let server = start(&backing).await;
    limit(&server, "site", 2).await;
    let from = async |forwarded| check(&server, "resource=site", &[("x-forwarded-for", forwarded)]).await;
    assert_eq!(from("192.0.2.1").await.status, 200);
    server.admin.post("/check", json!({"resource": "site", "key": "192.0.2.1"})).await.ok();
    let refused = from("192.0.2.99, 192.0.2.1").await;
    assert_eq!(refused.status, 429);
    assert!((1700..=1800).contains(&refused.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!(from("192.0.2.1, 192.0.2.2").await.status, 200);
}

#[tokio::test]
async fn no_header_of_the_end_users_makes_a_check_fail_or_escapes_the_limit() {
    let server = start(&Backing::Embedded).await;
    limit(&server, "api", 1).await;
    let long = "k".repeat(6000);
    let odd = [
        ("floodwall-store", "x"),
        ("floodwall-min-revision", "x"),
        ("floodwall-token", "x"),
        ("content-type", "application/grpc"),
    ];
    for headers in [&[("x-key", &*long)][..], &odd] {
        let status = async || check(&server, "resource=api&key=header:X-Key&caller=header:X-Key", headers).await.status;
        assert_eq!([status().await, status().await], [200, 429]);
    }
}

#[tokio::test]
async fn nginx_is_told_each_refusal_as_403() {
    let server = start(&Backing::Embedded).await;
    limit(&server, "closed", 0).await;
    deny(&server, "site", "crawler").await;
    degrade(&server, "off", true).await;
    for (query, status) in [
        ("resource=closed", "429"),
        ("resource=site&caller=header:user-agent", "403"),
        ("resource=a&switch=off", "503"),
    ] {
        let headers = [("user-agent", "crawler")];
        assert_eq!(check(&server, query, &headers).await.status.to_string(), status);
        let for_nginx = check(&server, &format!("{query}&for=nginx"), &headers).await;
        assert_eq!((for_nginx.status, for_nginx.header("floodwall-status")), (403, Some(status)));
    }
    assert!(!server.process.log().contains("call failed"));
}

#[tokio::test]
async fn a_mistake_in_the_set_up_is_told_apart_from_a_refusal() {
    let server = start(&Backing::Embedded).await;
    for (query, cause) in [
        ("", "resource"),
        ("key=address&resource=a", "after"),
        ("resource=a&key=ip", "header:NAME"),
        ("resource=a&cost=x", "cost"),
    ] {
        let reply = check(&server, query, &[]).await;
        assert_eq!((reply.status, reply.text().contains(cause)), (400, true), "{}", reply.text());
    }
    let too_weak = format!("/gateway/check?resource=a&token={}", server.token("viewer").await);
    assert_eq!(server.admin.get(&too_weak).await.status, 401);
}
