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
}).Parse(`# Make these secrets first, if the swarm lacks them:
#   muster secret | docker secret create {{quote .Secret}} -
{{- if not .TokenFile}}
#   muster secret | docker secret create {{.Token}} -
{{- end}}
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
    {{- if .Port}}
    ports: [{target: 4080, published: {{.Port}}, mode: host}]
    {{- end}}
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
  ` + tokenFile + `: {{if .TokenFile}}{file: {{quote .TokenFile}}}{{else}}{external: true, name: {{.Token}}}{{end}}
`))

// Print writes the layout as a file for `docker stack deploy`, and changes
// nothing. With a stack, it ties each node to the host that Deploy would pick.
func Print(ctx context.Context, out io.Writer, l Layout, s *Stack) error {
	if l.Image == "" {
		return ErrNoImage
	}
	var v view
	if s != nil {
		var err error
		if v, err = s.list(ctx); err != nil {
			return err
		}
	}
	l = l.continuing(v)
	type node struct {
		Name, Host string
		Port       int
		Env        []string
	}
	file := struct {
		Image, Network, Secret, Token, TokenFile string
		Constraints                              []string
		Placed                                   bool
		Nodes                                    []node
	}{l.Image, l.Network, l.secret(), l.token(), l.TokenFile, l.Constraints, s != nil, nil}
	// With no manager to ask, all the nodes may end up on one host.
	hosts := make([]string, l.Nodes)
	if s != nil {
		var err error
		if hosts, err = place(v, l); err != nil {
			return err
		}
	}
	for i := range l.Nodes {
		n, env := node{Name: fmt.Sprint("node", i+1), Host: fmt.Sprintf("${NODE%d_AT:-node.role==manager}", i+1)}, l.environment(i, "")
		if s != nil {
			n.Host = hostConstraint + hosts[i]
		}
		if l.APIPort != 0 {
			n.Port = l.publishedPort(hosts, i)
		}
		for _, name := range slices.Sorted(maps.Keys(env)) {
			n.Env = append(n.Env, name+"="+env[name])
		}
		file.Nodes = append(file.Nodes, n)
	}
	return stackFile.Execute(out, file)
}
