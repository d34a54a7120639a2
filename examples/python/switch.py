"""Prints a switch's state, and then each change as it happens: switch.py NAME"""

import os
import sys
import time
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import quote

import requests


def follow(name: str) -> Iterator[bool]:
    """Yields whether the switch is degraded. While Floodwall is away it yields nothing, so the last value stands."""
    url = f"{os.environ['FLOODWALL_URL']}/api/v1/switches/{quote(name, safe='')}"
    http = requests.Session()
    http.headers["Authorization"] = f"Bearer {os.environ['FLOODWALL_TOKEN']}"
    held_until: dict[str, str] = {}
    while True:
        try:
            reply = http.get(url, params=held_until, timeout=40)
            if reply.status_code == requests.codes.not_found:
                switch = {"degraded": False, "revision": 0}
            else:
                reply.raise_for_status()
                switch = reply.json()
        except requests.RequestException as error:
            print(f"will try again: {error}", file=sys.stderr)
            time.sleep(1)
            continue
        held_until = {"after": str(switch["revision"]), "wait": "30s"}
        yield bool(switch["degraded"])


if __name__ == "__main__":
    for degraded, _ in groupby(follow(sys.argv[1])):
        print("degraded" if degraded else "normal", flush=True)
