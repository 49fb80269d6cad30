package sched

import (
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestAWorkerKeepsItsGoroutineUntilARestAndNoneAfterAJoin(t *testing.T) {
	m := &Monitor{Scheduler: Real{}}
	runs := 0
	w := m.NewWorker(func() { runs++ })
	after := func(do func(), wantRuns, wantRunning int) {
		t.Helper()
		m.Lock()
		do()
		m.Unlock()
		Eventually(t, func() error {
			m.Lock()
			defer m.Unlock()
			return Expect(runs == wantRuns && m.running == wantRunning, "%d runs, and %d goroutines", runs, m.running)
		})
	}
	after(w.Kick, 1, 1)
	after(m.Rest, 1, 0)
	after(w.Kick, 2, 1)
	after(m.Join, 2, 0)
	after(w.Kick, 3, 0)
}
