package swarm

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
)

// Layout is the cluster that Deploy makes: one service for each node.
type Layout struct {
	Stack       string
	Image       string // or "" for the one that the stack runs
	Nodes       int    // or 0 for as many as it has
	Topics      []string
	Env         []string // K=V
	Network     string   // an existing one, or "" for the stack's own
	Secret      string   // likewise
	Constraints []string
	APIPort     int      // where each host publishes its first node's API, or 0
	Tokens      []string // for the API, or none for one that is made up
	TokenFile   string   // that they came from
}

const (
	defaultNodes = 3
	// MaxNodes is the most nodes that a layout can have.
	MaxNodes   = 64
	apiPort    = 4080
	secretFile = "muster-secret"
	tokenFile  = "muster-token"
	// stopGrace is over the longest drain.
	stopGrace = 10 * time.Second
	labelSpec = "muster.spec"
)

var stackName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9_-]{0,38}[a-zA-Z0-9])?$`)

// CheckName says why a stack cannot have a name, or returns nil.
func CheckName(stack string) error {
	if !stackName.MatchString(stack) {
		return fmt.Errorf("%q cannot name a stack; use up to 40 letters, digits, - and _", stack)
	}
	return nil
}

// Check says what is wrong with the layout, or returns nil.
func (l Layout) Check() error {
	if err := CheckName(l.Stack); err != nil {
		return err
	}
	if l.APIPort < 0 || l.APIPort > 65535-MaxNodes {
		return fmt.Errorf("--api-port %d: give a port from 1 to %d", l.APIPort, 65535-MaxNodes)
	}
	for _, v := range l.Env {
		if strings.Index(v, "=") < 1 {
			return fmt.Errorf("--env %q: write NAME=VALUE", v)
		}
	}
	for _, c := range l.Constraints {
		if err := checkConstraint(c); err != nil {
			return fmt.Errorf("--constraint %w", err)
		}
	}
	return nil
}

func (l Layout) service(i int) string { return fmt.Sprintf("%s_node%d", l.Stack, i+1) }
func (l Layout) network() string      { return cmp.Or(l.Network, l.Stack+"_net") }
func (l Layout) secret() string       { return cmp.Or(l.Secret, l.Stack+"_secret") }
func (l Layout) token() string        { return l.Stack + "_token" }

// nodesIn returns the number of the stack's last node, or 0.
func (l Layout) nodesIn(v view) int {
	count := 0
	for i := range MaxNodes {
		if _, found := v.service(l.service(i)); found {
			count = i + 1
		}
	}
	return count
}

// continuing fills in the number of nodes from the stack, if the user gave none.
func (l Layout) continuing(v view) Layout {
	l.Nodes = cmp.Or(l.Nodes, l.nodesIn(v), defaultNodes)
	return l
}

// publishedPort returns the port of node i's API on its host. Each further node of a host takes the next.
func (l Layout) publishedPort(hosts []string, i int) int {
	return l.APIPort + len(keep(hosts[:i], func(host string) bool { return host == hosts[i] }))
}

// environment returns node i's variables. subnet is the overlay's, if known: the
// task's other address, on the host's own bridge, is of no use to its peers.
func (l Layout) environment(i int, subnet string) map[string]string {
	var seeds []string
	for j := range l.Nodes {
		seeds = append(seeds, "/dns4/"+l.service(j)+"/udp/4001/quic-v1", "/dns4/"+l.service(j)+"/tcp/4001")
	}
	env := map[string]string{
		"MUSTER_NAME": fmt.Sprint("node", i+1), "MUSTER_CLUSTER": l.Stack, "MUSTER_DATA_DIR": "/data",
		"MUSTER_SEEDS": strings.Join(seeds, " "), "MUSTER_TOPICS": strings.Join(l.Topics, " "), "MUSTER_ADVERTISE": subnet,
		"MUSTER_SECRET_FILE": "/run/secrets/" + secretFile, "MUSTER_API": ":4080", "MUSTER_API_TOKEN_FILE": "/run/secrets/" + tokenFile,
		"MUSTER_REPORT_STATE": "true",
	}
	if l.Nodes == 1 {
		env["MUSTER_MIN_PEERS"] = "0"
	}
	for _, v := range l.Env {
		name, value, _ := strings.Cut(v, "=")
		delete(env, name+"S") // a list has two spellings, and a node refuses both at once
		env[name] = value
	}
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	return env
}

// foundation is what a node's service refers to.
type foundation struct {
	network, secret, token string // by ID
	subnet, tokenName      string
}

// spec returns node i's service, tied to the host that has its volume.
func (l Layout) spec(i int, hosts []string, f foundation) swarm.ServiceSpec {
	var env []string
	for name, value := range l.environment(i, f.subnet) {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	secret := func(id, name, file string) *swarm.SecretReference {
		return &swarm.SecretReference{SecretID: id, SecretName: name, File: &swarm.SecretReferenceFileTarget{Name: file, UID: "0", GID: "0", Mode: 0o444}}
	}
	stack := map[string]string{labelStack: l.Stack}
	spec := swarm.ServiceSpec{
		Annotations: swarm.Annotations{Name: l.service(i), Labels: map[string]string{labelStack: l.Stack, labelNode: "true"}},
		TaskTemplate: swarm.TaskSpec{
			ContainerSpec: &swarm.ContainerSpec{
				Env: env, Labels: stack, StopGracePeriod: new(stopGrace),
				Mounts:  []mount.Mount{{Type: mount.TypeVolume, Source: l.service(i), Target: "/data", VolumeOptions: &mount.VolumeOptions{Labels: stack}}},
				Secrets: []*swarm.SecretReference{secret(f.secret, l.secret(), secretFile), secret(f.token, f.tokenName, tokenFile)},
			},
			Networks:      []swarm.NetworkAttachmentConfig{{Target: f.network, Aliases: []string{fmt.Sprint("node", i+1)}}},
			Placement:     &swarm.Placement{Constraints: []string{hostConstraint + hosts[i]}},
			RestartPolicy: &swarm.RestartPolicy{Condition: swarm.RestartPolicyConditionAny, Delay: new(time.Second)},
		},
		Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: new(uint64(1))}},
		UpdateConfig: &swarm.UpdateConfig{Parallelism: 1, Order: swarm.UpdateOrderStopFirst},
		EndpointSpec: &swarm.EndpointSpec{Mode: swarm.ResolutionModeDNSRR},
	}
	if l.APIPort != 0 {
		spec.EndpointSpec.Ports = []swarm.PortConfig{{
			Protocol: network.TCP, TargetPort: apiPort, PublishedPort: uint32(l.publishedPort(hosts, i)), PublishMode: swarm.PortConfigPublishModeHost,
		}}
	}
	// Earlier versions of the command take a service with another digest for one that they must replace.
	spec.Labels[labelSpec] = fmt.Sprintf("%.8x", sha256.Sum256([]byte(encode(spec))))
	return spec
}
