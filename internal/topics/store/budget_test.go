package store

import (
	"testing"

	"github.com/muster/muster/internal/disk"
	. "github.com/muster/muster/internal/testkit"
)

func TestABusyLogKeepsItsFileOpenOnlyWhileDescriptorsAreToSpare(t *testing.T) {
	s := newSubject(t, 1<<20)
	writers := disk.NewSlots(2)
	s.Budget.Writers = writers
	s.add(streams[0], 1)
	s.add(streams[0], 1)
	Equal(t, s.disk.OpenFiles(), 1)

	writers.Acquire() // as another log would
	s.add(streams[0], 1)
	Equal(t, s.disk.OpenFiles(), 0)
	Equal(t, writers.TryAcquire(), true)
}
