package cli

import (
	"encoding/json"
	"log"
	"log/slog"
	"strings"
	"testing"

	golog "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/gologshim"

	"github.com/muster/muster/internal/testkit"
)

func TestWhatTheLibrariesLogIsJSONToo(t *testing.T) {
	out := new(testkit.Buffer)
	newLogger(out, true, slog.LevelInfo)
	log.Print("as quic-go does")
	golog.Logger("test").Errorw("as Kademlia does", "key", 1)
	gologshim.Logger("test").Error("as libp2p does")
	testkit.Contains(t, out.String(), "as quic-go does", "as Kademlia does", "as libp2p does")
	for line := range strings.Lines(out.String()) {
		testkit.Equal(t, json.Valid([]byte(line)), true)
	}
}
