"""Keeps an instance registered until it is stopped: register.py SERVICE HOST:PORT"""

import os
import signal
import sys
import threading
from urllib.parse import quote

import requests

TTL_SECONDS = 10


def main(service: str, address: str) -> None:
    url = f"{os.environ['FLOODWALL_URL']}/api/v1/services/{quote(service, safe='')}/instances/{quote(address, safe='')}"
    http = requests.Session()
    http.headers["Authorization"] = f"Bearer {os.environ['FLOODWALL_TOKEN']}"
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())

    def register() -> dict[str, str]:
        reply = http.put(url, json={"address": address, "ttl": f"{TTL_SECONDS}s"}, timeout=5)
        reply.raise_for_status()
        # The session keeps this process from removing a successor that has taken over its ID.
        return {"session": reply.json()["session"]}

    session = register()
    while not stop.wait(TTL_SECONDS / 3):
        try:
            reply = http.put(f"{url}/heartbeat", params=session, timeout=5)
            if reply.status_code == requests.codes.not_found:
                session = register()
            else:
                reply.raise_for_status()
        except requests.RequestException as error:
            print(f"will try again: {error}", file=sys.stderr)
    http.delete(url, params=session, timeout=5).raise_for_status()


if __name__ == "__main__":
    main(*sys.argv[1:])
