# Go stubs: `buf generate -o YOUR_MODULE` writes the package YOUR_MODULE/gen/semel/v1.
version: v2
plugins:
  - local: protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: gen
    opt: paths=source_relative
