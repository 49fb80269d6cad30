package swarm

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/statelog"
	. "github.com/muster/muster/internal/testkit"
)

const stamp = "2026-01-02T03:04:05.000000006Z "

func TestALineThatDockerSplitComesOutWhole(t *testing.T) {
	var got []string
	w := &lineWriter{emit: func(l line) { got = append(got, l.text) }}
	for _, frame := range []string{stamp + "a long ", stamp + "line\n", stamp + "next\r\n"} {
		Must(w.Write([]byte(frame)))
	}
	Equal(t, strings.Join(got, "|"), "a long line|next")
}

func FuzzOutput(f *testing.F) {
	f.Add(append([]byte(stamp), statelog.State{ID: "a"}.Line()...))
	f.Fuzz(func(t *testing.T, frame []byte) {
		w := &lineWriter{emit: func(l line) {
			state, ok := statelog.Parse(l.text)
			Equal(t, strings.Contains(l.text, "\n") || ok && state.ID == "", false)
		}}
		Must(w.Write(frame))
		w.flush()
	})
}
