package swarm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"

	. "github.com/muster/muster/internal/testkit"
)

// The tests on real engines always have a task on the manager. Here it has none.
func TestARollbackIsNeverToATagThatNamesTheNewImage(t *testing.T) {
	old, rebuilt := "sha256:"+strings.Repeat("0", 64), "sha256:"+strings.Repeat("1", 64)
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/images/app:latest/json") {
			http.NotFound(w, r)
			return
		}
		fmt.Fprintf(w, `{"Id": %q}`, rebuilt)
	}))
	defer engine.Close()
	docker := Must(client.New(client.WithHost("tcp://"+engine.Listener.Addr().String()), client.WithAPIVersion(client.MaxAPIVersion)))
	defer docker.Close()

	r := &rollout{Stack: &Stack{name: "app", docker: docker}}
	var service swarm.Service
	service.Spec.TaskTemplate.ContainerSpec = &swarm.ContainerSpec{Image: "app:latest"}
	next := Must(r.pin(t.Context(), "app:latest"))

	_, err := r.previous(t.Context(), service, nil, next, "")
	Contains(t, fmt.Sprint(err), "--rollback-image")
	Equal(t, Must(r.previous(t.Context(), service, nil, next, old)).pinned, old)
}
