version: v2
clean: true
inputs:
  - directory: ../../proto
    paths:
      - ../../proto/semel/v1/ledger.proto
      - ../../proto/semel/v1/admin.proto
plugins:
  - local: protoc-gen-es
    out: src/generated
    opt: target=ts,import_extension=js
