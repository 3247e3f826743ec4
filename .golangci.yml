version: "2"

run:
  tests: true
  # Several checkouts may be linted at once.
  allow-parallel-runners: true

linters:
  default: none
  enable:
    - copyloopvar
    - errcheck
    - errorlint
    - govet
    - ineffassign
    - misspell
    - nolintlint
    - revive
    - staticcheck
    - unconvert
    - unused
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
          arguments: [[], [], [{skip-package-name-checks: true}]]
    staticcheck:
      # revive asks for package comments. Errors are shown to users, and many start with a name such as Kafka or Secret.
      checks: [all, -ST1000, -ST1005, "-QF*"]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
