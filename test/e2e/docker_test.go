package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestDockersTLSVariablesMeanWhatTheyMeanToDocker(t *testing.T) {
	t.Parallel()
	engine := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"Swarm": {"LocalNodeState": "locked"}}`)
	}))
	defer engine.Close()
	home := t.TempDir()
	status := Cmd(Binary("muster"), "swarm", "status", "app")
	status.Env = []string{"HOME=" + home, "DOCKER_CONFIG=", "DOCKER_CERT_PATH=", "DOCKER_TLS_VERIFY=1", "DOCKER_HOST=tcp://" + engine.Listener.Addr().String()}
	status.Fails(t, 1, ".docker/ca.pem")

	Check(t, os.Mkdir(filepath.Join(home, ".docker"), 0o700))
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: engine.Certificate().Raw})
	Check(t, os.WriteFile(filepath.Join(home, ".docker/ca.pem"), authority, 0o600))
	status.Fails(t, 1, "is locked")
}

func TestSwarmCommandsRefuseBadInputBeforeTheyReachAManager(t *testing.T) {
	t.Parallel()
	swarm := Cmd(Binary("muster"), "swarm")
	swarm.Env = []string{"DOCKER_HOST=unix://" + t.TempDir() + "/none"}
	swarm.With("set", "app").Fails(t, 2, "nothing to change")
	Lacks(t, swarm.With("set", "app", "hunter2").Fails(t, 2, "KEY=VALUE"), "hunter2")
	swarm.With("set", "app", "retain-for=2h").Fails(t, 2, "MUSTER_RETAIN_FOR")
	swarm.With("set", "app", "MUSTER_RETAIN_FOR=soon").Fails(t, 2, "MUSTER_RETAIN_FOR")
	swarm.With("set", "app", "A=1", "--unset", "A").Fails(t, 2, "twice")
	swarm.With("apply", "app").Fails(t, 2, "-c is missing")
	swarm.With("apply", "app", "-c", "none.yml").Fails(t, 2, "none.yml: no such file")
	swarm.With("logs", "app", "--all", "--service", "a").Fails(t, 2, "not both")
	swarm.With("deploy", "app", "--image", "a", "--nodes", "0").Fails(t, 2, "1 to 64")
	swarm.With("deploy", "app", "--image", "a", "--api-token-file", File(t, "\n")).Fails(t, 2, "holds no token")
}
