package swarm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/muster/muster/internal/datadir"
)

// labelDigest is on a secret that holds the operator's own token. A secret cannot be
// read back, so this is how a later run knows whether the token is still the same.
const labelDigest = "muster.digest"

// deployment is one run of Deploy.
type deployment struct {
	*Stack
	layout Layout
	image  *image // once it is resolved
	hosts  []string
}

// Deploy makes what the layout lacks, changes what differs one node at a time,
// and returns once the cluster is whole.
func (s *Stack) Deploy(ctx context.Context, l Layout, options Options) error {
	d := &deployment{Stack: s, layout: l}
	if _, err := s.run(ctx, options, d.plan); err != nil || options.DryRun {
		return err
	}
	if err := s.confirmWhole(ctx, options.Timeout); err != nil || l.APIPort == 0 {
		return err
	}
	v, err := s.list(ctx)
	for i, host := range d.hosts {
		s.say("%s: the API and the page are at http://%s:%d/", l.service(i), v.hostName(host), l.publishedPort(d.hosts, i))
	}
	return err
}

func (d *deployment) plan(ctx context.Context, v view) (plan, error) {
	p := plan{mends: true}
	d.layout = d.layout.continuing(v)
	l := d.layout
	var err error
	if d.hosts, err = place(v, l); err != nil {
		return p, err
	}
	if d.image == nil {
		img, err := d.chooseImage(ctx, v)
		if err != nil {
			return p, err
		}
		d.image = &img
	}
	f, objects, err := d.lay(ctx)
	if err != nil {
		return p, err
	}
	p.objects = objects
	for i := range d.hosts {
		c, err := d.newChange(ctx, v, l.spec(i, d.hosts, f), *d.image, nil)
		if err != nil {
			return p, err
		}
		p.changes = append(p.changes, c)
	}
	if extra := l.nodesIn(v) - l.Nodes; extra > 0 {
		p.notes = append(p.notes, fmt.Sprintf("the stack has %d nodes more than were asked for; `docker service rm` removes one", extra))
	}
	return p, nil
}

// ErrNoImage is returned for a new stack whose layout names no image.
var ErrNoImage = errors.New("--image is missing; deploy/image.sh builds one")

// chooseImage resolves the layout's image. Without one, the nodes keep the very image that they run.
func (d *deployment) chooseImage(ctx context.Context, v view) (image, error) {
	if d.layout.Image != "" {
		return d.resolve(ctx, v, d.layout.Image)
	}
	var chosen image
	for i := range d.layout.Nodes {
		service, found := v.service(d.layout.service(i))
		if !found {
			continue
		}
		running, err := d.imageToKeep(ctx, v, service)
		if err != nil {
			return chosen, err
		}
		if chosen.ref != "" && chosen.exact() != running.exact() {
			return chosen, fmt.Errorf("the nodes run both %s and %s; say with --image which they are to run", chosen, running)
		}
		chosen = running
	}
	if chosen.ref == "" {
		return chosen, ErrNoImage
	}
	return chosen, nil
}

// lay finds the network and the secrets, and returns how to make those that are missing.
func (d *deployment) lay(ctx context.Context) (f foundation, objects []object, err error) {
	l, labels := d.layout, map[string]string{labelStack: d.name}
	network, err := d.findNetwork(ctx, l.network())
	if err != nil {
		return f, nil, err
	}
	if network.ID == "" && l.Network != "" {
		return f, nil, fmt.Errorf("the swarm has no network %q; make it with `docker network create --driver overlay %[1]s`, or leave --network out", l.Network)
	}
	f.network = cmp.Or(network.ID, l.network())
	if subnets := network.IPAM.Config; len(subnets) == 1 {
		f.subnet = subnets[0].Subnet.String()
	}

	secret, err := d.findSecret(ctx, l.secret())
	if err != nil {
		return f, nil, err
	}
	if secret.ID == "" && l.Secret != "" {
		return f, nil, fmt.Errorf("the swarm has no secret %q; make it with `muster secret | docker secret create %[1]s -`, or leave --secret out", l.Secret)
	}
	tokenSpec, token, err := d.findToken(ctx)
	if err != nil {
		return f, nil, err
	}
	f.secret, f.token, f.tokenName = secret.ID, token.ID, tokenSpec.Name
	return f, []object{
		d.networkObject(l.network(), client.NetworkCreateOptions{Driver: "overlay", Attachable: true, Labels: labels}, network),
		d.secretObject(d.secretSpec(l.secret(), datadir.NewSecret()), secret),
		d.secretObject(tokenSpec, token),
	}, nil
}

func (d *deployment) secretSpec(name, content string) swarm.SecretSpec {
	return swarm.SecretSpec{
		Annotations: swarm.Annotations{Name: name, Labels: map[string]string{labelStack: d.name}},
		Data:        []byte(content + "\n"),
	}
}

// findToken returns the secret for the API's token as it should be, and as it is.
func (d *deployment) findToken(ctx context.Context) (swarm.SecretSpec, swarm.Secret, error) {
	l := d.layout
	found, err := d.findSecret(ctx, l.token())
	if err != nil || len(l.Tokens) == 0 {
		return d.secretSpec(l.token(), datadir.NewSecret()), found, err
	}
	spec := d.secretSpec(l.token(), strings.Join(l.Tokens, "\n"))
	digest := fmt.Sprintf("%.6x", sha256.Sum256(spec.Data))
	spec.Labels[labelDigest] = digest

	// A secret cannot be changed, so another token takes another name.
	renamed, err := d.findSecret(ctx, spec.Name+"_"+digest)
	if renamed.ID != "" || found.ID != "" && found.Spec.Labels[labelDigest] != digest {
		spec.Name += "_" + digest
		found = renamed
	}
	return spec, found, err
}
