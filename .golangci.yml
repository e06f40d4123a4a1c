version: "2"

run:
  build-tags: [lab, release, soak, bench, gpu, manual]
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [fabricprobe]

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - funlen
    - gocheckcompilerdirectives
    - gocognit
    - gocritic
    - intrange
    - lll
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  exclusions:
    presets: [std-error-handling] # Close, Flush and the print functions
    rules:
      - path: _test\.go$ # tables of cases are long
        linters: [funlen, lll]
      - path: ^test/
        linters: [lll]
  settings:
    funlen:
      lines: 80
      statements: 50
    gocognit:
      min-complexity: 30
    gocritic:
      disabled-checks: [dupSubExpr] # it sees the pointer checks that cgo generates
    lll:
      line-length: 140
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - name: var-naming
          arguments: [[QPS], []] # QPs are queue pairs
    # Data moves one way, from the readers through probe to the command. In lax mode the longer match wins.
    depguard:
      rules:
        verbs:
          list-mode: lax
          files: ["${config-path}/verbs/**", "!$test"]
          allow: [fabricprobe/verbs, fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: verbs stands alone}]
        cuda:
          list-mode: lax
          files: ["${config-path}/cuda/**", "!$test"]
          allow: [fabricprobe/cuda, fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: cuda stands alone}]
        pcie:
          list-mode: lax
          files: ["${config-path}/pcie/**", "!$test"]
          allow: [fabricprobe/pcie, fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: pcie stands alone}]
        affinity:
          list-mode: lax
          files: ["${config-path}/affinity/**", "!$test"]
          allow: [fabricprobe/affinity, fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: affinity stands alone}]
        bpf:
          list-mode: lax
          files: ["${config-path}/bpf/**", "!$test"]
          allow: [fabricprobe/bpf, fabricprobe/affinity, fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: bpf builds only on affinity}]
        helpers:
          list-mode: lax
          files: ["${config-path}/internal/**", "!$test"]
          allow: [fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: any package may use these helpers}]
        report:
          list-mode: lax
          files: ["${config-path}/probe/*.go", "!$test"]
          allow: [fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: the report types stand alone}]
        # The layers of probe/internal, as docs/architecture.md draws them.
        launcher:
          list-mode: lax
          files: ["${config-path}/probe/internal/launcher/**", "!$test"]
          allow: [fabricprobe/probe/internal/launcher/]
          deny: [{pkg: fabricprobe/probe/, desc: launcher stands alone}]
        facts:
          list-mode: lax
          files: ["${config-path}/probe/internal/facts/**", "!$test"]
          allow: [fabricprobe/probe/internal/facts, fabricprobe/probe/internal/launcher]
          deny: [{pkg: fabricprobe/probe/, desc: facts build on no other layer}]
        read:
          list-mode: lax
          files: ["${config-path}/probe/internal/read/**", "!$test"]
          allow: [fabricprobe/probe/internal/read/, fabricprobe/probe/internal/facts, fabricprobe/probe/internal/launcher]
          deny: [{pkg: fabricprobe/probe/, desc: readers build only on facts}]
        remote:
          list-mode: lax
          files: ["${config-path}/probe/internal/remote/**", "!$test"]
          allow: [fabricprobe/probe/internal/remote/, fabricprobe/probe/internal/facts]
          deny: [{pkg: fabricprobe/probe/, desc: the protocol builds only on facts}]
        measure:
          list-mode: lax
          files: ["${config-path}/probe/internal/measure/**", "!$test"]
          allow: [fabricprobe/probe/internal/measure/, fabricprobe/probe/internal/read/, fabricprobe/probe/internal/remote/, fabricprobe/probe/internal/facts, fabricprobe/probe/internal/launcher]
          deny: [{pkg: fabricprobe/probe/, desc: measuring judges nothing}]
        check:
          list-mode: lax
          files: ["${config-path}/probe/internal/check/**", "!**/checktest/**", "!$test"]
          allow: [fabricprobe/probe/internal/check, fabricprobe/probe/internal/facts, fabricprobe/probe/internal/launcher]
          deny: [{pkg: fabricprobe/probe/, desc: checks build only on facts}]
        describe:
          list-mode: lax
          files: ["${config-path}/probe/internal/describe/**", "!$test"]
          allow: [fabricprobe/probe/internal/facts, fabricprobe/probe/internal/launcher]
          deny: [{pkg: fabricprobe/probe/, desc: describe builds only on facts}]
        pure:
          list-mode: lax
          files: ["${config-path}/probe/internal/{launcher,facts,check,describe}/**", "!**/checktest/**", "!$test"]
          allow: [fabricprobe/cuda/gpuinfo, net/netip]
          deny:
            - {pkg: os, desc: this layer does no I/O}
            - {pkg: io, desc: this layer does no I/O}
            - {pkg: net, desc: this layer does no I/O}
            - {pkg: fabricprobe/verbs, desc: this layer does no I/O}
            - {pkg: fabricprobe/cuda, desc: this layer does no I/O}
            - {pkg: fabricprobe/bpf, desc: this layer does no I/O}
            - {pkg: github.com/, desc: this layer does no I/O}
        jobs:
          list-mode: lax
          files: ["${config-path}/probe/{binding,env,fleet,gpu,node,pair,traffic,why}/**", "!$test"]
          deny: [{pkg: fabricprobe/probe/rules, desc: findings come from probe/internal/check}]
        command:
          list-mode: lax
          files: ["${config-path}/cmd/**", "!$test"]
          allow: [fabricprobe/cmd/, fabricprobe/probe, fabricprobe/internal/]
          deny: [{pkg: fabricprobe/, desc: the command reaches the machine through probe}]
        product:
          list-mode: lax
          files: ["!${config-path}/test/**", "!**/checktest/**", "!$test"]
          deny:
            - {pkg: fabricprobe/test/, desc: the product holds no test code}
            - {pkg: testing, desc: the product holds no test code}
        libraries:
          list-mode: lax
          files: ["!${config-path}/{cmd,test}/**"]
          deny: [{pkg: fabricprobe/cmd/, desc: nothing builds on the command}]
        nvml:
          list-mode: lax
          files: ["!${config-path}/cuda/**"]
          deny: [{pkg: github.com/NVIDIA/go-nvml, desc: NVML belongs in cuda/}]
        ebpf:
          list-mode: lax
          files: ["!${config-path}/bpf/**"]
          deny: [{pkg: github.com/cilium/ebpf, desc: BPF belongs in bpf/}]
        unsafe:
          list-mode: lax
          files: ["!${config-path}/{verbs,cuda,bpf}/**"]
          deny:
            - {pkg: unsafe, desc: "unsafe and cgo belong in verbs/, cuda/ and bpf/"}
            - {pkg: C$, desc: "unsafe and cgo belong in verbs/, cuda/ and bpf/"}
