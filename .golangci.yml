version: "2"
run:
  build-tags: [lab, swarm, browser, packages, release]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
linters:
  enable: [bodyclose, depguard, durationcheck, errorlint, nolintlint, revive, unconvert, unparam]
  exclusions:
    presets: [std-error-handling]
  settings:
    nolintlint: {require-explanation: true, require-specific: true}
    staticcheck:
      dot-import-whitelist: [github.com/muster/muster/internal/testkit]
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: unused-parameter
        - name: var-naming
    # Imports point one way: from the command, through package muster, to the pure packages.
    depguard:
      rules:
        pure:
          files: ["**/internal/{addr,addrbook,batch,catchup,link,stream,wire}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/addr$
            - github.com/muster/muster/internal/stream$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: a pure package imports only pure ones}
        membership:
          files: ["**/internal/{membership,p2p,seed}/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/topic, desc: membership knows nothing of messages}
            - {pkg: github.com/muster/muster/internal/msglog, desc: membership knows nothing of messages}
            - {pkg: github.com/muster/muster/internal/p2p, desc: the host is passed in, so that the simulator can replace it}
        messages:
          files: ["**/internal/{msglog,topic}/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/membership, desc: a topic is handed its connections}
            - {pkg: github.com/muster/muster/internal/p2p, desc: a topic is handed its connections}
        clients:
          files: ["**/internal/{client,clusterbench,httpapi,traffic}/*.go", "**/examples/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/client$
            - github.com/muster/muster/internal/dashboard$
          deny:
            - {pkg: github.com/muster/muster/internal/, desc: use what package muster exports}
        product:
          files: ["!$test", "!**/test/**"]
          deny:
            - {pkg: github.com/muster/muster/internal/testkit, desc: it is for tests}
