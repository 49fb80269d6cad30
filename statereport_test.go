package muster_test

import (
	"errors"
	"io"
	"sync/atomic"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAStateLogThatTakesNothingDoesNotHoldUpClose(t *testing.T) {
	t.Parallel()
	unread, stalled := io.Pipe()
	defer unread.Close()
	n := plan(t, "a")
	n.cfg.StateLog = stalled
	n.start()

	closed := make(chan error, 1)
	go func() { closed <- n.Close() }()
	select {
	case err := <-closed:
		Check(t, err)
	case <-Context(t).Done():
		t.Fatal("Close waits for the state log")
	}
}

func TestAStateThatCouldNotBeWrittenIsWrittenLater(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	states := new(Buffer)
	n := plan(t, "a")
	n.cfg.StateLog = writerFunc(func(line []byte) (int, error) {
		if !mended.Load() {
			return 0, errors.New("no space left")
		}
		return states.Write(line)
	})
	n.start()
	n.log.Await(t, "no space left")
	mended.Store(true)
	states.Await(t, `"ready":true`)
}
