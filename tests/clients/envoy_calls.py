"""Calls the rate limit service with Envoy's own definitions, as the shipped Envoy config would.

Arguments: the config file, and a JSON list of calls. A call is a RateLimitRequest, or a `path` with the
`address` and `headers` of an end user's request. Prints the list of replies.
"""

import json
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import yaml
from envoy.config.bootstrap.v3.bootstrap_pb2 import Bootstrap
from envoy.extensions.filters.http.ratelimit.v3.rate_limit_pb2 import RateLimit

# Reading the config needs the types that it names.
from envoy.extensions.filters.http.router.v3 import router_pb2  # noqa: F401
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)
from envoy.extensions.upstreams.http.v3 import http_protocol_options_pb2  # noqa: F401
from envoy.service.ratelimit.v3.rls_pb2 import RateLimitRequest
from envoy.service.ratelimit.v3.rls_pb2_grpc import RateLimitServiceStub
from google.protobuf.json_format import MessageToDict, ParseDict

config = Path(sys.argv[1]).read_text().replace("SERVICE_TOKEN", os.environ["FLOODWALL_TOKEN"])
listener = ParseDict(yaml.safe_load(config), Bootstrap()).static_resources.listeners[0]
manager, limiter = HttpConnectionManager(), RateLimit()
assert listener.filter_chains[0].filters[0].typed_config.Unpack(manager)
assert manager.http_filters[0].typed_config.Unpack(limiter)


def entries(actions, call):
    for action in actions:
        if action.HasField("generic_key"):
            yield action.generic_key.descriptor_key, action.generic_key.descriptor_value
        elif action.HasField("remote_address"):
            yield "remote_address", call["address"]
        elif value := call.get("headers", {}).get(action.request_headers.header_name):
            yield action.request_headers.descriptor_key, value


def request(call):
    if "path" in call:
        routes = manager.route_config.virtual_hosts[0].routes
        limits = next(route for route in routes if call["path"].startswith(route.match.prefix)).route.rate_limits
        descriptors = [{"entries": [{"key": k, "value": v} for k, v in entries(it.actions, call)]} for it in limits]
        call = {"domain": limiter.domain, "descriptors": descriptors}
    return ParseDict(call, RateLimitRequest())


def reply(stub, call):
    metadata = [(entry.key, entry.value) for entry in limiter.rate_limit_service.grpc_service.initial_metadata]
    try:
        answer = stub.ShouldRateLimit(request(call), metadata=metadata, timeout=30)
    except grpc.RpcError as error:
        return {"error": error.code().name}
    return MessageToDict(answer, preserving_proto_field_name=True)


with grpc.insecure_channel(urlsplit(os.environ["FLOODWALL_URL"]).netloc) as channel:
    print(json.dumps([reply(RateLimitServiceStub(channel), call) for call in json.loads(sys.argv[2])]))
