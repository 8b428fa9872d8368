# Keeps the sandbox's engine current. The policy is in docs/engines.md, under "Our own pin".
version: 2
updates:
  - package-ecosystem: pip
    directory: /
    schedule:
      interval: daily
    allow:
      - dependency-name: wasmtime
    # Propose a range that starts at each new release, so that CI tests the binding against it.
    versioning-strategy: increase
