# Envoy in front of one service, with Floodwall's limits, deny lists and switches.
# Put in a service token, and run:  envoy -c envoy.yaml

static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                # Without this, remote_address is whatever the client puts in X-Forwarded-For.
                use_remote_address: true
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: floodwall
                      # With Floodwall down or slow, traffic goes through.
                      failure_mode_deny: false
                      timeout: 1s
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: floodwall}
                          initial_metadata:
                            - {key: authorization, value: Bearer SERVICE_TOKEN}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: shop
                      domains: ["*"]
                      routes:
                        # Also counted by API key, and closed while the switch `api` is degraded.
                        - match: {prefix: /api/}
                          route:
                            cluster: shop
                            rate_limits:
                              - actions:
                                  - generic_key: {descriptor_key: resource, descriptor_value: site}
                                  - remote_address: {}
                              - actions:
                                  - generic_key: {descriptor_key: resource, descriptor_value: api}
                                  - generic_key: {descriptor_key: switch, descriptor_value: api}
                                  # Without skip_if_absent, a request that lacks the header is not checked at all.
                                  - request_headers: {header_name: x-api-key, descriptor_key: key, skip_if_absent: true}
                        # Counted and denied by the client's address.
                        - match: {prefix: /}
                          route:
                            cluster: shop
                            rate_limits:
                              - actions:
                                  - generic_key: {descriptor_key: resource, descriptor_value: site}
                                  - remote_address: {}

  clusters:
    - name: shop
      load_assignment:
        cluster_name: shop
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
    - name: floodwall
      connect_timeout: 0.2s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: floodwall
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7420}}}
