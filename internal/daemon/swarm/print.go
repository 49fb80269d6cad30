package swarm

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/template"
)

var stackFile = template.Must(template.New("").Funcs(template.FuncMap{
	// A quoted Go string is a quoted YAML string; Compose would expand a lone $.
	"quote": func(s string) string { return strconv.Quote(strings.ReplaceAll(s, "$", "$$")) },
}).Parse(`# Make the two secrets first, if the swarm lacks them:
#   muster secret | docker secret create {{quote .Secret}} -
#   muster secret | docker secret create {{.Token}} -
{{- if not .Placed}}
# No manager was in reach to pick the hosts. Tie each node to one, where its
# volume will be, by setting NODE1_AT=node.hostname==NAME and so on.
{{- end}}
version: "3.8"
services:
{{- range .Nodes}}
  {{.Name}}:
    image: {{quote $.Image}}
    environment:
    {{- range .Env}}
      - {{quote .}}
    {{- end}}
    networks: [net]
    volumes: ["{{.Name}}:/data"]
    secrets: [` + secretFile + `, ` + tokenFile + `]
    stop_grace_period: ` + stopGrace.String() + `
    deploy:
      labels: {` + labelNode + `: "true"}
      endpoint_mode: dnsrr
      update_config: {order: stop-first}
      restart_policy: {delay: 1s}
      placement:
        constraints:
          - "{{.Host}}"
        {{- range $.Constraints}}
          - {{quote .}}
        {{- end}}
{{- end}}
networks:
  net: {{if .Network}}{external: true, name: {{quote .Network}}}{{else}}{driver: overlay, attachable: true}{{end}}
volumes:
{{- range .Nodes}}
  {{.Name}}:
{{- end}}
secrets:
  ` + secretFile + `: {external: true, name: {{quote .Secret}}}
  ` + tokenFile + `: {external: true, name: {{.Token}}}
`))

// Print writes the layout as a file for `docker stack deploy`, and changes
// nothing. With a stack, it ties each node to the host that Deploy would pick.
func Print(ctx context.Context, out io.Writer, l Layout, s *Stack) error {
	type node struct {
		Name, Host string
		Env        []string
	}
	file := struct {
		Image, Network, Secret, Token string
		Constraints                   []string
		Placed                        bool
		Nodes                         []node
	}{l.Image, l.Network, l.secret(), l.token(), l.Constraints, s != nil, nil}
	var hosts []string
	if s != nil {
		existing, err := s.services(ctx, nil)
		if err == nil {
			hosts, err = s.place(ctx, l, existing)
		}
		if err != nil {
			return err
		}
	}
	for i := range l.Nodes {
		n, env := node{Name: fmt.Sprint("node", i+1), Host: fmt.Sprintf("${NODE%d_AT:-node.role==manager}", i+1)}, l.environment(i, "")
		if s != nil {
			n.Host = hostConstraint + hosts[i]
		}
		for _, name := range slices.Sorted(maps.Keys(env)) {
			n.Env = append(n.Env, name+"="+env[name])
		}
		file.Nodes = append(file.Nodes, n)
	}
	return stackFile.Execute(out, file)
}
