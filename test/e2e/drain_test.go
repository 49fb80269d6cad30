//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

func TestProbesSeeANodeDrain(t *testing.T) {
	t.Parallel()
	called, released := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		close(called)
		<-released
		_, _ = io.WriteString(w, "done")
	}))
	defer service.Close()
	defer release()
	a := rig.New(t, "a", "--service", "slow="+service.URL).Up()
	b := rig.New(t, "b", "--seed", a.Listen).Up()
	rig.Whole(t, a, b)

	// The drain lasts as long as this request does.
	request := b.Do("request", "a", "slow", "x").Start(t)
	select {
	case <-called:
	case <-Context(t).Done():
		t.Fatalf("the service was not called: %s", &request.Err)
	}
	stopped := make(chan error, 1)
	go func() { stopped <- a.Stop() }()
	Eventually(t, func() error {
		_, err := a.API.Get(t.Context(), "/readyz")
		return Expect(strings.Contains(fmt.Sprint(err), "draining"), "%v", err)
	})
	release()
	Check(t, <-stopped)
	Contains(t, request.Exits(t, 0), "done")
}
