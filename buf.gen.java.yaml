# Java stubs, in the package semel.v1: `buf generate --template buf.gen.java.yaml -o YOUR_PROJECT`.
version: v2
plugins:
  - protoc_builtin: java
    out: src/main/java
  # The name that Debian gives protoc-gen-grpc-java.
  - local: grpc_java_plugin
    out: src/main/java
