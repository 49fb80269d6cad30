package swarm

import (
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestNodesAreToldFromApplications(t *testing.T) {
	const seeds = "MUSTER_SEEDS=a"
	of := func(image string, words ...string) evidence {
		return evidence{spec: serviceOf("b", image, words...).Spec}
	}
	silent := func(e evidence) evidence { e.silent = true; return e }
	reported := func(e evidence) evidence { e.reported = true; return e }
	labelled := func(e evidence, value string) evidence { e.spec.Labels[labelNode] = value; return e }
	heldNode := func(e evidence) evidence { e.spec = held(e.spec, e.spec, node); return e }
	updated := func(e, from evidence) evidence { e.earlier = &from.spec; return e }

	for story, c := range map[string]struct {
		service evidence
		want    kind
	}{
		"an own image with no sign but its state":     {reported(of("own")), node},
		"a label that says no":                        {labelled(reported(of("muster")), "false"), application},
		"a label that says yes":                       {labelled(silent(of("own")), "true"), node},
		"an application that shares the seeds":        {silent(of("app", seeds)), application},
		"muster sub, with the nodes' image and seeds": {silent(of("muster", seeds, "sub", "t")), application},
		"a node that does not report":                 {silent(of("muster", seeds)), presumedNode},
		"a node whose new image hangs":                {heldNode(silent(of("hangs", seeds))), node},
		"the same, after docker service update":       {updated(silent(of("hangs", seeds)), of("muster", seeds)), presumedNode},
		"a node that never started":                   {of("own", seeds), presumedNode},
		"the same, with flags":                        {of("own", "run", "--seed=a"), presumedNode},
		"the same, with only an invite":               {of("own", "MUSTER_INVITE_FILE=/run/secrets/i"), presumedNode},
		"the same, in a shell":                        {of("own", "sh", "-c", "exec /muster run"), presumedNode},
		"the same, with no sign but its image":        {of("muster"), presumedNode},
		"an application that never started":           {of("app", "MUSTER_API=a:4080", "npm", "run", "--config", "x"), application},
	} {
		t.Run(story, func(t *testing.T) {
			Equal(t, classify([]evidence{reported(of("muster")), c.service})[1], c.want)
		})
	}
}
