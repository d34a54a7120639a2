# Traefik in front of one service, with Floodwall's limits, deny lists and switches.
# Run from this folder, with a service token:  FLOODWALL_TOKEN=... traefik --configFile traefik.yml

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8080
  # Checks pass through here, which adds the token. Keep it on loopback.
  floodwall:
    address: 127.0.0.1:7419
    forwardedHeaders:
      trustedIPs: [127.0.0.1]

# What answers a check with 200 while Floodwall is down.
ping:
  manualRouting: true

providers:
  file:
    filename: routes.yml
