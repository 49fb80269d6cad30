package topic

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/topics/store"
)

const (
	// maxOpening bounds the logs that are opened or closed at once, for the sake of
	// descriptors. Those that have not moved for stuckAfter stop counting.
	maxOpening = 16
	stuckAfter = 2 * time.Second
	// reopenAfter is the pause before a log that failed to open is tried again.
	reopenAfter = time.Second

	// The scrub reads this much at a time, so 4 MiB a second over all topics.
	scrubBytes = 1 << 20
	scrubPause = 250 * time.Millisecond
	scrubIdle  = 5 * time.Second
)

// loading is the engine's state of finding and opening logs.
type loading struct {
	// folders is the logs whose topic is not known yet, with the reason if there is one.
	folders  map[string]error
	opening  int             // logs and folders whose first attempt has not ended
	openedAt time.Time       // when the last such attempt ended
	using    int             // callers within useDisk
	waiting  []*sched.Signal // and those that wait to be
	movedAt  time.Time
}

// load follows the topics of the configuration and of dirs. It waits for their logs
// for as long as any is making progress. It needs the lock, as do the others here.
func (e *Engine) load(ctx context.Context, dirs []string) {
	e.folders = map[string]error{}
	e.openedAt = e.monitor.Now()
	for _, dir := range dirs {
		e.folders[dir] = nil
	}
	for _, name := range slices.Concat(e.cfg.Plain, e.cfg.Topics) {
		e.add(name, true)
	}
	for _, dir := range slices.Sorted(maps.Keys(e.folders)) {
		e.opening++
		e.monitor.Spawn(func() { e.identify(dir) })
	}
	for e.opening > 0 && ctx.Err() == nil && e.monitor.Now().Sub(e.openedAt) < stuckAfter {
		e.monitor.AwaitUntil(ctx, &e.changed, e.openedAt.Add(stuckAfter))
	}
}

func (e *Engine) isStuck() bool { return e.monitor.Now().Sub(e.movedAt) >= stuckAfter }

// useDisk runs work without the lock, beside a bounded number of others.
func (e *Engine) useDisk(work func()) {
	turn := new(sched.Signal)
	e.waiting = append(e.waiting, turn)
	for e.using >= maxOpening && !e.isStuck() {
		e.monitor.AwaitUntil(context.Background(), turn, e.movedAt.Add(stuckAfter))
	}
	e.waiting = slices.DeleteFunc(e.waiting, func(other *sched.Signal) bool { return other == turn })
	e.using++
	e.movedAt = e.monitor.Now()

	e.monitor.Unlocked(work)

	e.using--
	e.movedAt = e.monitor.Now()
	for _, next := range e.waiting[:min(len(e.waiting), max(maxOpening-e.using, 1))] {
		next.Fire()
	}
}

// retry calls attempt until it reports that it is done, or the engine closes.
func (e *Engine) retry(attempt func() (done bool)) {
	done := attempt()
	e.opening--
	e.openedAt = e.monitor.Now()
	e.changed.Fire()
	e.cfg.OnStall()
	for !done && e.sleep(reopenAfter) {
		done = attempt()
		e.cfg.OnStall()
	}
}

// sleep reports whether the engine is still open afterwards.
func (e *Engine) sleep(d time.Duration) bool {
	deadline := e.monitor.Now().Add(d)
	for !e.closed && e.monitor.Now().Before(deadline) {
		e.monitor.AwaitUntil(context.Background(), &e.changed, deadline)
	}
	return !e.closed
}

// identify finds out whose log a folder is, and follows that topic.
func (e *Engine) identify(dir string) {
	e.retry(func() bool {
		var name string
		var err error
		e.useDisk(func() { name, err = store.TopicOf(e.cfg.FS, dir) })
		if _, waiting := e.folders[dir]; !waiting || e.closed {
			return true // the topic has been followed by name meanwhile
		}
		if err != nil {
			e.folders[dir] = err
			return isFinal(err)
		}
		delete(e.folders, dir)
		if name != "" {
			e.add(name, true)
		}
		return true
	})
}

// isFinal reports whether an error is about a log's content, and not its disk.
func isFinal(err error) bool {
	return errors.Is(err, store.ErrNewer) || errors.Is(err, store.ErrNameless)
}

// hasFolder reports whether a topic that is not followed has a log all the same.
func (e *Engine) hasFolder(name string) bool {
	if len(e.folders) == 0 {
		return false
	}
	_, ok := e.folders[store.Folder(e.root(false), name)]
	return ok
}

// UnknownFolders says why some folders could not be told to be any topic's log.
func (e *Engine) UnknownFolders() (errs []error) {
	e.monitor.Lock()
	defer e.monitor.Unlock()
	for _, dir := range slices.Sorted(maps.Keys(e.folders)) {
		if err := e.folders[dir]; err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

// open opens a topic's log, and then introduces the topic to the peers.
func (e *Engine) open(t *Topic) {
	e.retry(func() bool {
		for e.removing[t.name] != nil && e.removing[t.name] != t {
			e.monitor.Await(context.Background(), &e.changed)
		}
		floor := e.epochFloor
		var err error
		e.useDisk(func() { err = t.open(floor) })
		switch {
		case e.topics[t.name] != t || e.closed:
		case err == nil:
			t.meet(e.sessions, e.absentFrom(t))
		case t.kept:
			return false
		default:
			e.drop(t)
			t.stop(err)
		}
		return true
	})
}

// scrub reads each log through in turn, slowly, to find damage that nobody reads.
func (e *Engine) scrub() {
	for pause := time.Second; e.sleep(pause); {
		pause = scrubIdle
		for _, t := range e.sorted() {
			var read int
			e.monitor.Unlocked(func() { read = t.scrub() })
			if read == 0 {
				continue
			}
			pause = 0
			if !e.sleep(scrubPause * time.Duration(min(read, 16*scrubBytes)) / scrubBytes) {
				return
			}
		}
	}
}
