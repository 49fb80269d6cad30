package e2e

import (
	"strings"
	"testing"

	"github.com/muster/muster/test/rig"

	. "github.com/muster/muster/internal/testkit"
)

func TestPubTakesAStreamOfBinaryMessages(t *testing.T) {
	t.Parallel()
	a := rig.Cluster(t, 1)[0]
	framed := "\x00\x00\x00\x02\xff\n"
	a.Do("pub", "t", "--split", "length").Fed(strings.Repeat(framed, 50_000)).Run(t)
	a.Do("pub", "t", "--split", "base64").Fed("/wo=\r\n/wo=\n?\nYQ==").Fails(t, 1, "after publishing 2 lines", "the next line is malformed")
	a.Do("pub", "t", "--split", "length").Fed(framed+framed[:5]).Fails(t, 1, "after publishing 1 message", "the input ends before")
	a.Do("pub", "t", "--split", "length").Fed(strings.Repeat("text", 5<<20)).Fails(t, 1, "after publishing 0 messages", "check --split")
	a.Do("pub", "t", "--split", "words").Fails(t, 2, "lines, base64 or length")
	a.Do("pub", "t", "end").Run(t)
	got := a.Do("sub", "t", "--json", "-n", "50004").Run(t)
	Equal(t, strings.Count(got, `"data":"/wo="`), 50_003)
	Contains(t, got, `"data":"ZW5k"`)
}
