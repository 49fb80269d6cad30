package swarm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/api/types/swarm"
)

const (
	labelCheck  = "muster.image-check"
	pullTimeout = 10 * time.Minute
)

// need is an image that some hosts must have, or be able to pull.
type need struct {
	image       image
	hosts       []string // by ID
	forRollback bool
}

// addNeed adds to the list that a spec's image is needed wherever Swarm may put its tasks.
func addNeed(needs []need, hosts []swarm.Node, spec swarm.ServiceSpec, img image, forRollback bool) []need {
	i := slices.IndexFunc(needs, func(n need) bool { return n.image.exact() == img.exact() })
	if i < 0 {
		i = len(needs)
		needs = append(needs, need{image: img, forRollback: forRollback})
	}
	for _, host := range eligible(hosts, spec.TaskTemplate.Placement) {
		if !slices.Contains(needs[i].hosts, host.ID) {
			needs[i].hosts = append(needs[i].hosts, host.ID)
		}
	}
	return needs
}

// checkImages fails unless each host has the images that it needs, which it pulls now.
// A manager cannot list another engine's images, so it gives each a task that gets as
// far as the image and no further.
func (s *Stack) checkImages(ctx context.Context, v view, needs []need) (err error) {
	if err := s.removeChecks(ctx); err != nil { // of a run that was killed
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		if err := s.removeChecks(ctx); err != nil {
			s.say("services with the label %s are left behind, and the next run removes them: %v", labelCheck, err)
		}
	}()
	checks := map[string]int{} // by service ID, the index of its need
	for i, n := range needs {
		for _, host := range n.hosts {
			service, err := s.createService(ctx, s.checkSpec(n.image, host), n.image.auth)
			if err != nil {
				return err
			}
			checks[service.ID] = i
		}
	}
	tasks, err := s.awaitChecks(ctx, checks)
	if err != nil {
		return err
	}
	for i, n := range needs {
		if err := s.judgeChecks(v, n, keep(tasks, func(t swarm.Task) bool { return checks[t.ServiceID] == i })); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stack) checkSpec(img image, host string) swarm.ServiceSpec {
	return swarm.ServiceSpec{
		Annotations: swarm.Annotations{
			Name:   "muster-check-" + strings.ToLower(rand.Text()),
			Labels: map[string]string{labelCheck: s.name},
		},
		TaskTemplate: swarm.TaskSpec{
			ContainerSpec: &swarm.ContainerSpec{Image: img.exact(), Command: []string{"/muster-image-check-runs-nothing"}},
			Placement:     &swarm.Placement{Constraints: []string{hostConstraint + host}},
			RestartPolicy: &swarm.RestartPolicy{Condition: swarm.RestartPolicyConditionNone},
		},
	}
}

// awaitChecks returns the task of each check, once all have got as far as they will.
func (s *Stack) awaitChecks(ctx context.Context, checks map[string]int) ([]swarm.Task, error) {
	deadline := s.now().Add(pullTimeout)
	for s.now().Before(deadline) {
		tasks, err := s.listTasks(ctx, labelled(labelCheck, s.name))
		if err != nil {
			return nil, err
		}
		tasks = keep(tasks, func(t swarm.Task) bool {
			_, ours := checks[t.ServiceID]
			return ours && (ended(t) || started(t) || t.Status.Err != "" || !current(t))
		})
		if len(tasks) >= len(checks) {
			return tasks, nil
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("an engine has been pulling an image for ten minutes; check its way to the registry")
}

// judgeChecks goes by how far each task got, since each engine has its own words for a failed
// pull. Swarm calls a task rejected if it has no container, and failed if that did not start.
func (s *Stack) judgeChecks(v view, n need, tasks []swarm.Task) error {
	var lacking []string
	var reason string
	for _, t := range tasks {
		switch {
		case t.Status.State == swarm.TaskStateRejected:
			lacking = append(lacking, v.hostName(t.NodeID))
			reason = t.Status.Err
		case t.Status.State != swarm.TaskStateFailed && !hasRun(t):
			return fmt.Errorf("a host of the stack takes no tasks (%s %s); check `docker node ls`", t.Status.State, t.Status.Err)
		}
	}
	if len(lacking) == 0 {
		return nil
	}
	slices.Sort(lacking)
	problem := fmt.Sprintf("the image %s is missing on %s (%s)\n%s", n.image, strings.Join(lacking, ", "), reason, s.howToSpread(n))
	if n.forRollback {
		return fmt.Errorf("a rollback would fail: %s\nOr give `muster swarm upgrade` another with --rollback-image", problem)
	}
	return errors.New(problem)
}

func (s *Stack) howToSpread(n need) string {
	if !n.image.local {
		return "Check that each host can reach the registry, and run `docker login` here: the hosts pull with this machine's credentials"
	}
	// The tag of an image to roll back to may name the new image by now.
	source := n.image.name
	switch {
	case n.forRollback && s.containerd:
		source = s.keptName(n.image.id)
	case n.forRollback:
		source = n.image.id
	}
	store := "classic"
	if s.containerd {
		store = "containerd"
	}
	return fmt.Sprintf("Copy it there with `docker save %s | docker -H ssh://HOST load`, or push it to a registry\n"+
		"If you have, compare the hosts' `docker info`. This manager has the %s image store, and the classic and the containerd "+
		"image store give one image two IDs. Hosts that differ in this need a registry", source, store)
}

func (s *Stack) removeChecks(ctx context.Context) error {
	checks, err := s.listServices(ctx, labelled(labelCheck, s.name))
	for _, service := range checks {
		err = errors.Join(err, s.removeService(ctx, service.ID))
	}
	return err
}
