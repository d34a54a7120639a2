"""Keeps schemathesis's calls harmless and quick, steers some to things that exist, and judges the replies."""

import os
import zlib
from urllib.parse import unquote, urlsplit

import requests
import schemathesis

URL = os.environ["FLOODWALL_URL"]
OWN_ADDRESS = urlsplit(URL).netloc
KNOWN = "known"
NAMES = {"name", "service", "id", "buyer", "resource"}


def put(path, body):
    headers = {"Authorization": f"Bearer {os.environ['FLOODWALL_TOKEN']}"}
    reply = requests.put(f"{URL}/api/v1/{path}", json=body, headers=headers, timeout=20)
    reply.raise_for_status()
    return reply.json()


put(f"rules/{KNOWN}", {"kind": "rate", "resource": KNOWN, "limit": 5})
put(f"configs/{KNOWN}", {"size": 1})
put(f"plans/{KNOWN}", {"switches": {"planned": {"degraded": True}}})
put(f"stock/{KNOWN}", {"total": 100, "hold": "1m"})
put(f"generators/{KNOWN}", {})
put(f"services/{KNOWN}/instances/{KNOWN}", {"address": OWN_ADDRESS, "ttl": "1h"})
FIRST_REVISION = put(f"switches/{KNOWN}", {"degraded": False})["revision"]


def aim_at_known_things(case):
    """Random names find nothing, so every other call gets those of the things made above."""
    if zlib.crc32(ascii((case.path_parameters, case.query, case.body)).encode()) % 2:
        case.query.pop("namespace", None)
        if "/ids/" not in case.operation.path:
            case.path_parameters.update(dict.fromkeys(NAMES & case.path_parameters.keys(), KNOWN))


def spare_own_token(case):
    if "/tokens/" in case.operation.path and unquote(str(case.path_parameters.get("name"))) == "admin":
        case.path_parameters["name"] = KNOWN


def probe_only_the_server_itself(case):
    """The server connects to the address of an instance that has a health check."""
    if not case.operation.path.endswith("/instances/{id}"):
        return
    body = case.body
    if isinstance(body, dict) and isinstance(body.get("check"), dict):
        check = {field: value for field, value in body["check"].items() if field != "port"}
        case.body = {**body, "address": OWN_ADDRESS, "check": check}
    elif isinstance(body, dict):
        case.body = {field: value for field, value in body.items() if field != "check"}
    elif isinstance(body, list | str | bytes):
        # A list may give the fields by their places, and text is sent as it is.
        case.body = body[:1]


def never_wait(case):
    """A revision that the store has yet to reach gets 503 by design, after a second. A long poll takes longer."""
    query = case.query
    for field in ("after", "revision"):
        value = query.get(field)
        text = str(value[0] if isinstance(value, list) and len(value) == 1 else value).removeprefix("+")
        if text.isascii() and text.isdigit() and FIRST_REVISION < int(text) < 2**64:
            query[field] = FIRST_REVISION
    takes_wait = any(parameter.name == "wait" for parameter in case.operation.query)
    if takes_wait and (query.get("wait") in (None, []) or any(map(str.isdigit, str(query["wait"])))):
        query["wait"] = "1ms"


@schemathesis.hook
def before_call(context, case, kwargs):
    case.query, case.path_parameters = dict(case.query or {}), dict(case.path_parameters or {})
    for adjust in (aim_at_known_things, spare_own_token, probe_only_the_server_itself, never_wait):
        adjust(case)


@schemathesis.check
def no_fault_of_the_server(context, response, case):
    is_refusal = case.operation.path.endswith("/gateway/check") and response.text == "Service Unavailable"
    assert response.status_code < 500 or is_refusal, f"the server answered {response.status_code}"
