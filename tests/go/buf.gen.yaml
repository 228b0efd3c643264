# The stubs of the interceptor's test server. `make go-tools` writes them.
version: v2
clean: true
managed:
  enabled: true
  override:
    - file_option: go_package
      value: semel.invalid/tests/gen
plugins:
  - local: protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
