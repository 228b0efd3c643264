# Envoy on port 10000, in front of an API on port 8000, with Semel on port 50051 as its rate-limit
# service. It needs Envoy 1.40 or later. docs/guides/envoy.md explains this file.

static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 10000 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # Otherwise a caller could choose its own address with X-Forwarded-For.
                use_remote_address: true
                http_filters:
                  # Your authentication filter goes here. It must overwrite X-Account and X-Plan,
                  # or callers could choose their own.
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      # Semel answers only once the charge is on disk, which can take longer than
                      # the default of 20 ms. This is long enough for etcd to elect a new leader.
                      timeout: 5s
                      # By default a request that gets no answer goes through, and is not counted.
                      failure_mode_deny: true
                      status_on_error: { code: ServiceUnavailable }
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: { cluster_name: semel }
                          initial_metadata:
                            - { key: authorization, value: Bearer YOUR_TOKEN }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: api }
                      # Envoy honours `hits_addend` only in descriptors that are declared here.
                      typed_per_filter_config:
                        envoy.filters.http.ratelimit:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                          rate_limits:
                            # Who is calling. This selects `requests` and `tokens`.
                            - actions:
                                - request_headers: { header_name: x-account, descriptor_key: scope }
                                - request_headers:
                                    { header_name: x-plan, descriptor_key: plan, skip_if_absent: true }
                            # What is called. This selects `orders`.
                            - actions:
                                - request_headers: { header_name: ":method", descriptor_key: method }
                                - request_headers: { header_name: ":path", descriptor_key: path }
                            # From where. This selects `addresses`.
                            - actions:
                                - remote_address: {}
                            # When the response has ended, the tokens that the API says it used.
                            - apply_on_stream_done: true
                              hits_addend: { format: "%RESP(x-tokens-used)%" }
                              actions:
                                - request_headers: { header_name: x-account, descriptor_key: scope }
                                - generic_key: { descriptor_key: semel.cost, descriptor_value: tokens }
                                - generic_key: { descriptor_key: semel.spent, descriptor_value: "true" }

  clusters:
    - name: api
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 8000 }

    - name: semel
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      # By default, each call past 1,024 unanswered ones fails at once.
      circuit_breakers:
        thresholds: [{ max_requests: 10000, max_pending_requests: 10000 }]
      # Takes a replica out of use while it is shutting down or cannot reach its store.
      health_checks:
        - grpc_health_check: { service_name: envoy.service.ratelimit.v3.RateLimitService }
          timeout: 1s
          interval: 1s
          no_traffic_interval: 1s
          unhealthy_threshold: 2
          healthy_threshold: 1
      load_assignment:
        cluster_name: semel
        endpoints:
          # List every replica.
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: { address: 127.0.0.1, port_value: 50051 }
