version: v2
clean: true
inputs:
  - directory: ../..
    paths: [../../protos/probserve]
plugins:
  - local: protoc-gen-es
    out: src/gen
    opt: [target=ts, import_extension=js]
