#!/usr/bin/env bash
# Makes docs/dashboard.png: the overview of `floodwall demo`, while its dependency is slow. It needs Chromium,
# chromedriver, curl and jq.
#
#     docs/screenshot.sh [FLOODWALL]    # by default target/release/floodwall
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
mkfifo "$scratch/keys"
"${1:-target/release/floodwall}" demo <"$scratch/keys" >"$scratch/output" &
demo=$!
chromedriver --port=0 >"$scratch/driver" &
driver=$!
trap 'kill "$demo" "$driver"; wait; rm -r "$scratch"' EXIT
exec 3>"$scratch/keys"

# Calm traffic first, so that the charts show the change.
sleep 45
echo >&3
sleep 18

browser=http://127.0.0.1:$(grep -oP 'successfully on port \K\d+' "$scratch/driver")/session
# ask PATH [CURL_OPTION...]
ask() { curl -fsS --noproxy '*' "$browser$1" "${@:2}" | jq -r .value; }

flags=(--headless --hide-scrollbars --disable-background-networking --user-data-dir="$scratch/profile")
# Chromium will not start as root with its sandbox on.
[ "$(id -u)" != 0 ] || flags+=(--no-sandbox)
wanted=$(jq -n '{capabilities: {alwaysMatch: {"goog:chromeOptions": {args: $ARGS.positional,
    mobileEmulation: {deviceMetrics: {width: 1280, height: 860, pixelRatio: 1.5, mobile: false, touch: false}}}}}}' \
    --args -- "${flags[@]}")
browser+=/$(ask "" -d "$wanted" | jq -r .sessionId)
ask /url -d "{\"url\": \"$(grep -o 'http[^ ]*sign-in[^ ]*' "$scratch/output")\"}" >/dev/null
ask /execute/sync -d '{"script": "document.forms[0].requestSubmit()", "args": []}' >/dev/null
sleep 3
ask /screenshot | base64 -d >docs/dashboard.png
ask "" -X DELETE >/dev/null
