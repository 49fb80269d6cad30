version: "2"
run:
  build-tags: [lab, swarm, browser, packages, release, mutants, manual]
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
    # Imports point one way, down the table in docs/architecture.md. A rule with an allow
    # list names all of Muster's packages that its files may import.
    depguard:
      rules:
        shared:
          files: ["**/internal/{atomicfile,datadir,disk,framing,pattern,ranges,sched,statelog,text,version,wire}/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "a shared package imports only shared ones"}
        access:
          files: ["**/internal/access/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/pattern$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "access is pure"}
        mesh:
          files: ["**/internal/mesh/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/mesh/
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "the mesh knows nothing of messages"}
        topics:
          files: ["**/internal/topics/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/access$
            - github.com/muster/muster/internal/topics/
            - github.com/muster/muster/internal/pattern$
            - github.com/muster/muster/internal/ranges$
            - github.com/muster/muster/internal/sched$
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "a topic is handed its connections"}
        directory:
          files: ["**/internal/directory/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/access$
            - github.com/muster/muster/internal/directory/
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/documents/chunks$
            - github.com/muster/muster/internal/mesh/link$
            - github.com/muster/muster/internal/ranges$
            - github.com/muster/muster/internal/sched$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "the directory is handed its connections"}
        documents:
          files: ["**/internal/documents/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/access$
            - github.com/muster/muster/internal/directory
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/documents/
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "documents are handed their streams"}
        routing:
          files: ["**/internal/routing/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/directory/record$
            - github.com/muster/muster/internal/directory/roster$
          deny:
            - {pkg: github.com/muster/muster, desc: "routing is pure"}
        diagnose:
          files: ["**/internal/diagnose/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/access$
            - github.com/muster/muster/internal/directory$
            - github.com/muster/muster/internal/documents/keeper$
            - github.com/muster/muster/internal/routing$
            - github.com/muster/muster/internal/mesh/
            - github.com/muster/muster/internal/topics/
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "diagnose lies below package muster"}
        library:
          files: ["**/*.go", "!**/internal/**", "!**/cmd/**", "!**/test/**", "!**/bench/**", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/client, desc: "the library links no HTTP client"}
            - {pkg: github.com/muster/muster/internal/daemon, desc: "the library links none of the daemon"}
            - {pkg: github.com/muster/muster/internal/demo, desc: "the library links none of the demo"}
        client:
          files: ["**/internal/client/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster$
            - github.com/muster/muster/internal/framing$
          deny:
            - {pkg: github.com/muster/muster, desc: "the client takes only types from package muster"}
        demo:
          files: ["**/internal/demo/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster$
            - github.com/muster/muster/internal/client$
            - github.com/muster/muster/internal/demo
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "the demo drives nodes from outside"}
        daemon:
          files: ["**/internal/daemon/**", "**/cmd/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster$
            - github.com/muster/muster/internal/client$
            - github.com/muster/muster/internal/daemon/
            - github.com/muster/muster/internal/demo$
            - github.com/muster/muster/internal/framing$
            - github.com/muster/muster/internal/pattern$
            - github.com/muster/muster/internal/topics/topic$ # for the rule on names
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "use what package muster exports"}
        examples:
          files: ["**/examples/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster$
          deny:
            - {pkg: github.com/muster/muster, desc: "use what package muster exports"}
        # The same within each folder.
        mesh-values:
          files: ["**/internal/mesh/{addr,addrbook,gro,link,seed}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/mesh/addr$
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "these lie at the bottom of the mesh"}
        mesh-halves:
          files: ["**/internal/mesh/{membership,p2p,rpc}/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/mesh/membership, desc: "the network reports through an interface"}
            - {pkg: github.com/muster/muster/internal/mesh/p2p, desc: "the host is passed in, so that the simulator can replace it"}
            - {pkg: github.com/muster/muster/internal/mesh/rpc, desc: "package muster wires requests up"}
        topics-values:
          files: ["**/internal/topics/{batch,stream}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/topics/stream$
            - github.com/muster/muster/internal/ranges$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "these lie at the bottom of the topics"}
        topics-parts:
          files: ["**/internal/topics/{publisher,replicator,store}/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/muster/muster/internal/access$
            - github.com/muster/muster/internal/topics/batch$
            - github.com/muster/muster/internal/sched$
            - github.com/muster/muster/internal/topics/stream$
            - github.com/muster/muster/internal/atomicfile$
            - github.com/muster/muster/internal/datadir$
            - github.com/muster/muster/internal/disk$
            - github.com/muster/muster/internal/statelog$
            - github.com/muster/muster/internal/text$
            - github.com/muster/muster/internal/version$
            - github.com/muster/muster/internal/wire$
          deny:
            - {pkg: github.com/muster/muster, desc: "the parts of a topic do not know each other"}
        replicator:
          files: ["**/internal/topics/replicator/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/disk, desc: "the replicator does no I/O"}
            - {pkg: github.com/muster/muster/internal/sched, desc: "the replicator is given the time"}
        topics-wiring:
          files: ["**/internal/topics/topic/*.go", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/topics/plain, desc: "a plain topic is built on a topic"}
        daemon-parts:
          files: ["**/internal/daemon/**", "!**/internal/daemon/cli/**", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/daemon/cli, desc: "the commands lie on top"}
            - {pkg: github.com/muster/muster/internal/demo, desc: "only the commands run the demo"}
        product:
          files: ["!**/test/**", "!**/bench/**", "!**/internal/testkit/**", "!$test"]
          deny:
            - {pkg: github.com/muster/muster/internal/testkit, desc: "it is for tests"}
