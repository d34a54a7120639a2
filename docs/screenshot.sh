#!/usr/bin/env bash
# Makes docs/dashboard.png: the overview of `floodwall demo`, while its dependency is slow. It needs Chromium.
#
#     docs/screenshot.sh [FLOODWALL]    # by default target/release/floodwall
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
mkfifo "$scratch/keys"
"${1:-target/release/floodwall}" demo <"$scratch/keys" >"$scratch/output" &
demo=$!
trap 'kill "$demo"; wait "$demo"; rm -r "$scratch"' EXIT
exec 3>"$scratch/keys"

# Calm traffic first, so that the charts show the change.
sleep 45
echo >&3
sleep 18

flags=(--headless --hide-scrollbars --disable-background-networking --user-data-dir="$scratch/profile")
# Chromium will not start as root with its sandbox on.
[ "$(id -u)" != 0 ] || flags+=(--no-sandbox)
chromium "${flags[@]}" --window-size=1280,860 --force-device-scale-factor=1.5 --timeout=3000 \
    --screenshot=docs/dashboard.png "$(grep -o 'http[^ ]*sign-in[^ ]*' "$scratch/output")"
