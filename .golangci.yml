version: "2"
run:
  timeout: 15m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usetesting
  settings:
    errcheck:
      exclude-functions:
        # Like Close on a file that was only read, it fails only for what was never valid.
        - (github.com/sluice/sluice/tensor.Tensor).Free
        - (*github.com/sluice/sluice/tensor.Container).Free
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
