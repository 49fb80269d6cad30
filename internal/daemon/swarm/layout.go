package swarm

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/swarm"
)

// Layout is the cluster that Deploy makes: one service for each node.
type Layout struct {
	Stack       string
	Image       string
	Nodes       int
	Topics      []string
	Env         []string // K=V
	Network     string   // an existing one, or "" for the stack's own
	Secret      string   // likewise
	Constraints []string
}

const (
	maxNodes   = 64
	secretFile = "muster-secret"
	tokenFile  = "muster-token"
	// stopGrace is over the longest drain.
	stopGrace = 10 * time.Second
	labelSpec = "muster.spec"
)

var stackName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9_-]{0,38}[a-zA-Z0-9])?$`)

// Check says what is wrong with the layout, or returns nil.
func (l Layout) Check() error {
	switch {
	case !stackName.MatchString(l.Stack):
		return fmt.Errorf("%q cannot name a stack; use up to 40 letters, digits, - and _", l.Stack)
	case l.Image == "":
		return errors.New("--image is missing; deploy/image.sh builds one")
	case l.Nodes < 1 || l.Nodes > maxNodes:
		return fmt.Errorf("--nodes %d: give 1 to %d; for more, use a global service", l.Nodes, maxNodes)
	}
	for _, v := range l.Env {
		if strings.Index(v, "=") < 1 {
			return fmt.Errorf("--env %q: write NAME=VALUE", v)
		}
	}
	for _, c := range l.Constraints {
		if _, err := satisfies(swarm.Node{}, c); err != nil {
			return err
		}
	}
	return nil
}

func (l Layout) service(i int) string { return fmt.Sprintf("%s_node%d", l.Stack, i+1) }
func (l Layout) network() string      { return cmp.Or(l.Network, l.Stack+"_net") }
func (l Layout) secret() string       { return cmp.Or(l.Secret, l.Stack+"_secret") }
func (l Layout) token() string        { return l.Stack + "_token" }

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
	image                          image
	network, subnet, secret, token string // the three by ID
}

// spec returns node i's service, tied to the host that has its volume.
func (l Layout) spec(i int, host string, f foundation) swarm.ServiceSpec {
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
				Secrets: []*swarm.SecretReference{secret(f.secret, l.secret(), secretFile), secret(f.token, l.token(), tokenFile)},
			},
			Networks:      []swarm.NetworkAttachmentConfig{{Target: f.network, Aliases: []string{fmt.Sprint("node", i+1)}}},
			Placement:     &swarm.Placement{Constraints: []string{hostConstraint + host}},
			RestartPolicy: &swarm.RestartPolicy{Condition: swarm.RestartPolicyConditionAny, Delay: new(time.Second)},
		},
		Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: new(uint64(1))}},
		UpdateConfig: &swarm.UpdateConfig{Parallelism: 1, Order: swarm.UpdateOrderStopFirst},
		EndpointSpec: &swarm.EndpointSpec{Mode: swarm.ResolutionModeDNSRR},
	}
	// Swarm fills a spec in, so two are compared by what was asked for.
	encoded, _ := json.Marshal(spec) // never fails
	spec.Labels[labelSpec] = fmt.Sprintf("%x", sha256.Sum256(encoded))[:16]
	setImage(&spec, f.image)
	return spec
}
