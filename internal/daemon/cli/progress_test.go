package cli

import (
	"testing"
	"time"

	kit "github.com/muster/muster/internal/testkit"
)

func TestProgressLines(t *testing.T) {
	const mib = 1 << 20
	kit.Equal(t, progressLine(25*mib, 100*mib, 5*time.Second, "", 79), "[=====               ]  25%  25.0 MiB of 100.0 MiB  5.0 MiB/s  15s left")
	kit.Equal(t, progressLine(mib, mib, time.Second, "making copies", 79), "[====================] 100%  1.0 MiB of 1.0 MiB  making copies")
	kit.Equal(t, progressLine(2*mib, -1, time.Second, "", 79), "2.0 MiB  2.0 MiB/s")
	kit.Equal(t, progressLine(0, mib, 0, "", 10), "[         ")
}

func TestThereIsNoBarInAPipe(t *testing.T) {
	out := new(kit.Buffer)
	bar := newProgressBar(out, "")
	bar.draw(1, 1)
	bar.end()
	kit.Equal(t, out.String(), "")
}
