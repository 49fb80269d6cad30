package swarm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
)

const (
	labelBeat = "muster.beat"
	lockBeat  = time.Second
	// lockStale is how long a lock must stand still before it is taken over. It
	// is measured by the one who waits, so no two clocks need agree.
	lockStale = 8 * time.Second
)

// locked runs work while no other deploy or upgrade of the stack can. The lock
// is a Docker config, whose name is unique and whose updates compare versions.
func (s *Stack) locked(ctx context.Context, work func(context.Context) error) error {
	lock, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	lost := make(chan bool)
	go func() { lost <- s.hold(ctx, lock, cancel) }()
	err = work(ctx)
	if cancel(nil); !<-lost {
		_, _ = s.docker.ConfigRemove(context.WithoutCancel(ctx), lock.ID, client.ConfigRemoveOptions{}) // otherwise it goes stale
	}
	return err
}

func (s *Stack) acquire(ctx context.Context) (lock swarm.Config, err error) {
	spec := swarm.ConfigSpec{
		Annotations: swarm.Annotations{Name: s.name + "_muster-lock", Labels: map[string]string{labelBeat: ""}},
		Data:        []byte("A deploy or an upgrade of this stack is under way.\n"),
	}
	var seen swarm.Config
	for start := time.Now(); err == nil; err = pause(ctx) {
		created, err := s.docker.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
		if !errdefs.IsConflict(err) && !errdefs.IsAlreadyExists(err) {
			return swarm.Config{ID: created.ID, Spec: spec}, err
		}
		found, err := s.docker.ConfigInspect(ctx, spec.Name, client.ConfigInspectOptions{})
		switch {
		case errdefs.IsNotFound(err):
		case err != nil:
			return lock, err
		case seen.ID == "":
			seen = found.Config
		case found.Config.Version != seen.Version:
			return lock, fmt.Errorf("another deploy or upgrade of %s is under way; wait for it to end", s.name)
		case time.Since(start) > lockStale:
			// By its ID, so that of two who wait, the second removes nothing.
			s.say("taking over from a run that was killed")
			_, _ = s.docker.ConfigRemove(ctx, seen.ID, client.ConfigRemoveOptions{})
		}
	}
	return lock, err
}

// hold keeps the lock fresh until ctx ends, and reports whether it was lost.
func (s *Stack) hold(ctx context.Context, lock swarm.Config, cancel context.CancelCauseFunc) (lost bool) {
	for renewed := time.Now(); ; {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(lockBeat):
		}
		try, done := context.WithTimeout(ctx, lockStale/4)
		found, err := s.docker.ConfigInspect(try, lock.ID, client.ConfigInspectOptions{})
		if err == nil {
			found.Config.Spec.Labels = map[string]string{labelBeat: rand.Text()}
			_, err = s.docker.ConfigUpdate(try, lock.ID, client.ConfigUpdateOptions{Version: found.Config.Version, Spec: found.Config.Spec})
		}
		if done(); err == nil {
			renewed = time.Now()
		} else if ctx.Err() == nil && (errdefs.IsNotFound(err) || time.Since(renewed) > lockStale/2) {
			cancel(errors.New("the lock on the stack was lost; run this again to carry on"))
			return true
		}
	}
}
