http:
  routers:
    site:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      middlewares: [guard-site]
      service: shop
    api:
      entryPoints: [web]
      rule: PathPrefix(`/api/`)
      middlewares: [guard-api]
      service: shop
    # forwardAuth alone refuses everything when its server is down, so it calls this router instead.
    floodwall:
      entryPoints: [floodwall]
      rule: Path(`/api/v1/gateway/check`)
      middlewares: [floodwall-token]
      service: floodwall-or-open

  middlewares:
    # Counted and denied by the client's address. `proxies=1` is the hop through the router above.
    guard-site:
      forwardAuth:
        address: http://127.0.0.1:7419/api/v1/gateway/check?proxies=1&resource=site
        trustForwardHeader: true
        authRequestHeaders: [X-Forwarded-For]
        maxResponseBodySize: 4096
    # Also counted by API key, and closed while the switch `api` is degraded.
    guard-api:
      forwardAuth:
        address: http://127.0.0.1:7419/api/v1/gateway/check?proxies=1&resource=site&resource=api&key=header:X-Api-Key&switch=api
        trustForwardHeader: true
        authRequestHeaders: [X-Forwarded-For, X-Api-Key]
        maxResponseBodySize: 4096
    floodwall-token:
      headers:
        customRequestHeaders:
          Floodwall-Token: '{{ env "FLOODWALL_TOKEN" }}'

  services:
    shop:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8081
    floodwall-or-open:
      failover:
        service: floodwall
        fallback: ping@internal
    floodwall:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:7420
        healthCheck:
          path: /readyz
          interval: 1s
          timeout: 900ms
        serversTransport: floodwall

  serversTransports:
    floodwall:
      forwardingTimeouts:
        dialTimeout: 1s
        responseHeaderTimeout: 2s
