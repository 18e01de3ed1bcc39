version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore_only:
    # The Open Inference Protocol fixes its package's name.
    PACKAGE_VERSION_SUFFIX:
      - protos/inference
    # Triton fixes the names of its enums' values.
    ENUM_VALUE_PREFIX:
      - protos/inference
    ENUM_ZERO_VALUE_SUFFIX:
      - protos/inference
breaking:
  use:
    - FILE
