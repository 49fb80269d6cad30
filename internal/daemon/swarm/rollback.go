package swarm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// rollBack undoes what this run, or an interrupted one, has begun. It returns the cause,
// with what became of the stack.
func (r *rollout) rollBack(ctx context.Context, changes []change, cause error) error {
	begun := keep(changes, func(c change) bool {
		_, written := r.gate(nil).watches(c.name())
		return !c.isNew() && (written || unfinished(c.service.Spec))
	})
	if len(begun) == 0 && len(r.made) == 0 {
		return untouched(cause)
	}
	firstLine, _, _ := strings.Cut(cause.Error(), "\n")
	r.say("%s", firstLine)
	r.timeout = max(r.timeout, time.Minute) // haste is for bad images, and this one worked

	if err := r.undoAll(ctx, begun); err != nil {
		if mustStop(ctx, err) {
			err = stopped(ctx, err)
		}
		return fmt.Errorf("%w\nThe rollback failed too, and has stopped: %w", cause, err)
	}
	if len(r.made) > 0 {
		if err := r.removeMade(ctx); err != nil {
			return errors.Join(cause, err)
		}
		cause = fmt.Errorf("%w\nWhat this run made is removed again, but for the volumes", cause)
	}
	if len(begun) == 0 {
		return cause
	}
	v, err := r.awaitJoining(ctx)
	if err != nil {
		return fmt.Errorf("%w\nEvery change is rolled back, but the cluster's state is not known: %w", cause, err)
	}
	problem, _ := flaw(v.nodes())
	return fmt.Errorf("%w\nEvery change is rolled back, and %s", cause, cmp.Or(problem, "the cluster is whole"))
}

// awaitJoining returns the stack's state once its nodes have found each other, or the time
// is up. The gates of a rollback do not wait for that if every node is unready, as both
// of a pair are while one is replaced.
func (r *rollout) awaitJoining(ctx context.Context) (view, error) {
	deadline := r.now().Add(r.timeout)
	for {
		v, err := r.survey(ctx)
		if err != nil || !stillJoining(v.nodes(), r.wasDown) || r.now().After(deadline) {
			return v, err
		}
		if err := pause(ctx); err != nil {
			return v, err
		}
	}
}

// stillJoining reports whether nodes that all run, and were whole before, are not whole yet.
func stillJoining(nodes []Member, wasDown map[string]bool) bool {
	beyondHope := slices.ContainsFunc(nodes, func(m Member) bool { return m.ID == "" || wasDown[m.Service] })
	problem, _ := flaw(nodes)
	return problem != "" && !beyondHope
}

// undoAll undoes changes, the last first, but any that is down before the rest.
func (r *rollout) undoAll(ctx context.Context, pending []change) error {
	slices.Reverse(pending)
	for len(pending) > 0 {
		v, err := r.survey(ctx)
		if err != nil {
			return err
		}
		i := max(slices.IndexFunc(pending, func(c change) bool { return v.down(c.name()) }), 0)
		next := pending[i]
		pending = slices.Delete(pending, i, i+1)
		if err := r.undo(ctx, v, next, pending); err != nil {
			return err
		}
	}
	return nil
}

func (r *rollout) undo(ctx context.Context, v view, c change, pending []change) error {
	r.say("%s: rolling back", c.name())
	r.watched, r.endedBefore = nil, endedTasks(v)

	// The gate waits for nothing that is still to be undone, since that may be what is
	// wrong, and for nothing that was down already.
	excused := func(m Member) bool {
		if m.Service == c.name() {
			return m.Task != "" && !upToDate(m.task, r.watched[0].Spec)
		}
		isPending := slices.ContainsFunc(pending, func(other change) bool { return other.name() == m.Service })
		return isPending || r.wasMade(m.Service) || v.down(m.Service)
	}
	back := move{spec: c.previous, previous: c.previous, auth: c.rollback.auth, excused: excused, hopeless: r.hopeless(c)}
	if err := r.carryOut(ctx, back); err != nil {
		return err
	}
	_, err := r.write(ctx, c.previous, c.rollback.auth)
	return err
}
