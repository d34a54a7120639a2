"""Prints IDs that it fetches over gRPC: ids.py COUNT"""

import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import grpc

# This compiles the definitions as it runs. An application would generate them once, with grpc_tools.protoc.
sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))
messages, services = grpc.protos_and_services("floodwall/v1/ids.proto")


def fetch(count: int) -> list[int]:
    token = ("authorization", f"Bearer {os.environ['FLOODWALL_TOKEN']}")
    with grpc.insecure_channel(urlsplit(os.environ["FLOODWALL_URL"]).netloc) as channel:
        return list(services.IdsStub(channel).Next(messages.NextRequest(count=count), metadata=[token], timeout=10).ids)


if __name__ == "__main__":
    print(*fetch(int(sys.argv[1])), sep="\n")
