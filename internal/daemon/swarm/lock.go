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
	labelOwner = "muster.owner"
	labelBeat  = "muster.beat"
	lockBeat   = time.Second
	// lockStale is how long a lock must stand still before it is taken over. It
	// is measured by the one who waits, so no two clocks need agree.
	lockStale = 8 * time.Second
	// cleanupTimeout bounds what a command still does after Ctrl-C.
	cleanupTimeout = 5 * time.Second
)

var errLockLost = errors.New("another run has taken the stack over")

// lock keeps other runs off the stack. It is a Docker config, whose name is unique and
// whose updates compare versions.
type lock struct {
	*Stack
	id string
}

// locked runs work while no other command can change the stack.
func (s *Stack) locked(ctx context.Context, work func(context.Context, *lock) error) error {
	l, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		cancel(l.keepFresh(ctx))
	}()
	err = work(ctx, l)
	cancel(nil)
	<-stopped
	l.release(ctx)
	return err
}

func (s *Stack) acquire(ctx context.Context) (*lock, error) {
	owner := rand.Text()
	spec := swarm.ConfigSpec{
		Annotations: swarm.Annotations{Name: s.name + "_muster-lock", Labels: map[string]string{labelOwner: owner}},
		Data:        []byte("A deploy or an upgrade of this stack is under way.\n"),
	}
	var first swarm.Config
	var firstAt time.Time
	for {
		created, err := ask(ctx, s, func(ctx context.Context) (client.ConfigCreateResult, error) {
			return s.docker.ConfigCreate(ctx, client.ConfigCreateOptions{Spec: spec})
		})
		if !exists(err) {
			return &lock{s, created.ID}, err
		}
		found, err := s.inspectConfig(ctx, spec.Name)
		switch {
		case errdefs.IsNotFound(err):
		case err != nil:
			return nil, err
		case found.Spec.Labels[labelOwner] == owner:
			// An earlier try made it, and the answer was lost.
			return &lock{s, found.ID}, nil
		case first.ID == "":
			first, firstAt = found, s.now()
		case found.Version != first.Version:
			return nil, fmt.Errorf("another deploy or upgrade of %s is under way; wait for it to end", s.name)
		case s.now().Sub(firstAt) > lockStale:
			// By its ID, so that of two who wait, the second removes nothing.
			s.say("taking over from a run that was killed")
			if err := s.removeConfig(ctx, first.ID); err != nil {
				return nil, err
			}
		}
		if err := pause(ctx); err != nil {
			return nil, err
		}
	}
}

// keepFresh renews the lock until ctx ends or the lock is gone. It outlasts any error
// of the manager's: check, before each write, is what keeps two runs apart.
func (l *lock) keepFresh(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(lockBeat):
		}
		try, cancel := context.WithTimeout(ctx, lockStale/2)
		err := l.renew(try)
		cancel()
		if errdefs.IsNotFound(err) {
			return errLockLost
		}
	}
}

func (l *lock) renew(ctx context.Context) error {
	found, err := l.docker.ConfigInspect(ctx, l.id, client.ConfigInspectOptions{})
	if err != nil {
		return err
	}
	spec := found.Config.Spec
	spec.Labels[labelBeat] = rand.Text()
	_, err = l.docker.ConfigUpdate(ctx, l.id, client.ConfigUpdateOptions{Version: found.Config.Version, Spec: spec})
	return err
}

// check fails if the lock was taken over, as it may be while this machine sleeps.
func (l *lock) check(ctx context.Context) error {
	_, err := l.inspectConfig(ctx, l.id)
	if errdefs.IsNotFound(err) {
		return errLockLost
	}
	return err
}

func (l *lock) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := l.removeConfig(ctx, l.id); err != nil {
		l.say("the lock is left behind, and the next run takes it over: %v", err)
	}
}
