package swarm

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/cli/cli/config/configfile"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	"github.com/muster/muster/internal/statelog"
	. "github.com/muster/muster/internal/testkit"
)

// mockManager returns a stack whose manager is a handler.
func mockManager(t *testing.T, handler http.HandlerFunc) *Stack {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	docker := Must(client.New(client.WithHost("tcp://"+server.Listener.Addr().String()), client.WithAPIVersion(client.MaxAPIVersion)))
	t.Cleanup(func() { _ = docker.Close() })
	return &Stack{name: "app", docker: docker, config: configfile.New(""), progress: io.Discard}
}

func TestOnlyTheManagersOwnFaultsAreRetriedAndItsTimeIsNotCounted(t *testing.T) {
	var requests atomic.Int32
	statuses := []int{http.StatusInternalServerError, http.StatusServiceUnavailable, http.StatusBadRequest}
	s := mockManager(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(statuses[requests.Add(1)-1]) })

	_, err := s.listHosts(t.Context())
	Equal(t, requests.Load(), 3)
	Equal(t, err != nil && !mustStop(t.Context(), err), true)
	// Two pauses lay between the three requests.
	Equal(t, time.Since(s.now()) >= 500*time.Millisecond, true)
}

// The tests on real engines always have a task on the manager. Here it has none.
func TestARollbackIsNeverToATagThatNamesTheNewImage(t *testing.T) {
	rebuiltAt := time.Now()
	s := mockManager(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/images/app:latest/json") {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintf(w, `{"Id": %q, "Metadata": {"LastTagTime": %q}}`, digestOf("1"), rebuiltAt.Format(time.RFC3339Nano))
	})
	service := serviceOf("a", "app:latest")
	v := view{services: []swarm.Service{service}, tasks: []swarm.Task{taskOf(service, 1)}}
	next := Must(s.resolve(t.Context(), v, "app:latest"))

	v.tasks[0].CreatedAt = rebuiltAt.Add(-time.Hour)
	_, err := s.planUpgrade(t.Context(), v, v.services, next, "")
	Contains(t, fmt.Sprint(err), "--rollback-image")
	Equal(t, imageOf(Must(s.planUpgrade(t.Context(), v, v.services, next, digestOf("0")))[0].previous), digestOf("0"))

	t.Log("a task that is younger than the tag runs what the tag names")
	v.tasks[0].CreatedAt = rebuiltAt.Add(time.Hour)
	Equal(t, Must(s.runningID(t.Context(), v, service)), digestOf("1"))
}

func TestABuriedStateIsFoundAndNoOutputIsSearchedTwice(t *testing.T) {
	var log []string
	write := func(text string, times int) {
		for range times {
			at := time.Unix(1e9, int64(len(log))*1e6).UTC()
			log = append(log, at.Format(time.RFC3339Nano)+" "+strings.TrimSpace(text)+"\n")
		}
	}
	var sent atomic.Int64
	s := mockManager(t, func(w http.ResponseWriter, r *http.Request) {
		tail := min(Must(strconv.Atoi(r.FormValue("tail"))), len(log))
		sent.Add(int64(tail))
		fmt.Fprint(w, strings.Join(log[len(log)-tail:], ""))
	})
	task := taskOf(serviceOf("a", "own"), 1)
	task.Spec.ContainerSpec.TTY = true // so that the output has no frames
	ready := func() bool {
		Check(t, s.readState(t.Context(), task, true))
		return s.reports.get(task).state.Ready
	}

	write(string(statelog.State{ID: "a", Ready: true}.Line()), 1)
	write("chatter", 20_000)
	Equal(t, ready(), true)

	sent.Store(0)
	write("chatter", 10)
	Equal(t, ready(), true)
	Equal(t, sent.Load(), firstTail)

	write(string(statelog.State{ID: "a"}.Line()), 1)
	write("chatter", 1000)
	Equal(t, ready(), false)
}
