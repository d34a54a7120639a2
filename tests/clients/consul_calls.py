"""Makes one series of calls with py-consul, and prints what a client would read from the replies.

It runs against Consul and against Floodwall, and the two outputs must be equal.
"""

import json
import os
import socket
import threading
import time
from urllib.parse import urlsplit

import consul
from consul import Check

url = urlsplit(os.environ["FLOODWALL_URL"])
seen = {}


def connect():
    return consul.Consul(host=url.hostname, port=url.port, token=os.environ["FLOODWALL_TOKEN"])


def only(fields, names):
    return {name: fields[name] for name in names.split()}


def service(entry):
    # Consul has null, an empty value or no field at all for what was left out.
    return only(entry, "ID Service Address Port") | {
        "Tags": entry.get("Tags") or [],
        "Meta": entry.get("Meta") or {},
        "Weight": entry["Weights"]["Passing"],
    }


def checks(entries):
    return sorted([it[name] for name in ("CheckID", "Status", "ServiceID", "ServiceName")] for it in entries)


def health(name, **options):
    entries = sorted(client.health.service(name, **options)[1], key=lambda entry: entry["Service"]["ID"])
    return [[service(it["Service"]), checks(it["Checks"]), only(it["Node"], "Address Datacenter")] for it in entries]


def await_status(check, status):
    """Consul's catalog follows its agent a moment later."""
    deadline = time.monotonic() + 40
    while not any(it["CheckID"] == check and it["Status"] == status for it in client.health.state("any")[1]):
        assert time.monotonic() < deadline, f"{check} never became {status}"
        time.sleep(0.05)


def woken(read, change):
    """What a blocking read returns after a change, and whether it came early and with a higher index."""
    index, started = read()[0], time.monotonic()
    threading.Timer(0.2, change, [connect()]).start()
    later, value = read(index=index, wait="50s")
    return [int(later) > int(index), time.monotonic() - started < 45], value


def services():
    agent = client.agent
    weights = {"Passing": 3, "Warning": 1}
    for name, tags in ("web-1", ["v1", "a=B c"]), ("web-2", ["v2"]):
        seen[f"register {name}"] = agent.service.register(
            "web", name, "127.0.0.1", 8080, tags, Check.ttl("10m"), meta={"Git_Ref": name}, weights=weights
        )
    agent.service.register("db", address="127.0.0.1", port=5432)
    await_status("service:web-2", "critical")
    seen["new checks"] = health("web")
    for status, report in ("warning", agent.check.ttl_warn), ("critical", agent.check.ttl_fail):
        seen[f"report {status}"] = report("service:web-1", notes="why")
        await_status("service:web-1", status)
        seen[f"passing, with one {status}"] = health("web", passing=True)
    agent.check.ttl_pass("service:web-1")
    await_status("service:web-1", "passing")
    seen["passing"] = health("web", passing=True)
    seen["by tag"] = [health("web", tag=tag) for tag in ("v2", "V2", ["v1", "v2"], ["v1", "a=B c"])]
    seen["no check"] = health("db", passing=True)
    seen["unknown service"] = [health("nothing"), client.catalog.service("nothing")[1]]
    seen["checks"] = checks(client.health.checks("web")[1])
    seen["critical checks"] = checks(client.health.state("critical")[1])
    seen["agent's checks"] = checks(agent.checks().values())
    seen["agent's services"] = {key: service(entry) for key, entry in agent.services().items()}
    seen["services"] = {name: sorted(tags) for name, tags in client.catalog.services()[1].items() if name != "consul"}
    fields = "ServiceID ServiceName ServiceAddress ServicePort ServiceTags ServiceMeta Address Datacenter"
    seen["catalog"] = [only(entry, fields) for entry in client.catalog.service("web")[1]]
    seen["deregistration wakes"], left = woken(
        lambda **options: client.health.service("web", **options), lambda other: other.agent.service.deregister("web-2")
    )
    seen["left"] = [entry["Service"]["ID"] for entry in left]


def live_checks():
    client.agent.service.register("late", address="127.0.0.1", port=1, check=Check.ttl("1s") | {"Status": "passing"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        client.agent.service.register("tcp", address="127.0.0.1", port=port, check=Check.tcp("localhost", port, "1s"))
        await_status("service:tcp", "passing")
        seen["probed"] = len(health("tcp", passing=True))
    await_status("service:late", "critical")
    seen["lapsed"] = [health("late"), client.agent.check.ttl_pass("service:late")]


def pair(entry):
    return entry and only(entry, "Key Flags LockIndex") | {"Value": entry["Value"] and entry["Value"].hex()}


def keys():
    kv = client.kv
    values = {"app/a": b"\x00\xff\r\n", "app/dir/": None, "app/dir/b c": "b", "app/dir/é": "e", "apple": "x"}
    seen["put"] = [kv.put(key, value) for key, value in values.items()]
    seen["get"] = [pair(kv.get(key)[1]) for key in [*values, "app", "nothing"]]
    seen["recurse"] = [[pair(it) for it in kv.get(key, recurse=True)[1] or []] for key in ("app/", "app", "no")]
    seen["keys"] = [kv.get(key, keys=True, separator=mark)[1] for key in ("app", "app/", "no") for mark in (None, "/")]
    index = kv.get("app/a")[1]["ModifyIndex"]
    seen["cas"] = [kv.put(key, "new", cas=cas) for key in ("app/a", "app/z") for cas in (0, index, index, 0)]
    seen["delete with cas"] = [kv.delete("app/a", cas=cas) for cas in (index, kv.get("app/a")[1]["ModifyIndex"])]
    seen["creation wakes"], created = woken(
        lambda **options: kv.get("soon", **options), lambda c: c.kv.put("soon", "1")
    )
    seen["deletion wakes"], left = woken(
        lambda **options: kv.get("app/", keys=True, **options), lambda other: other.kv.delete("app/z")
    )
    seen["after waking"] = [pair(created), left]
    index = kv.get("apple")[0]
    seen["wait runs out"] = kv.get("apple", index=index, wait="100ms")[0] == index
    seen["delete"] = [kv.delete("nothing"), kv.delete("app/", recurse=True), kv.get("app", keys=True)[1]]


client = connect()
services()
live_checks()
keys()
# py-consul leaves its token off these calls.
client.http.session.headers["X-Consul-Token"] = client.token
seen["cluster"] = [client.agent.self()["Config"]["Datacenter"], client.catalog.datacenters()]
seen["leader"] = client.status.leader() in client.status.peers()
print(json.dumps(seen))
