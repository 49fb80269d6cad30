package muster

import (
	"slices"
	"testing"

	"github.com/muster/muster/internal/testkit"
)

func TestAConsumerThatFallsBehindIsToldHowFar(t *testing.T) {
	n := new(Node)
	events := n.Events(t.Context())
	for range maxEvents + 7 {
		n.events.add(Event{Type: EventJoined})
	}
	n.events.close()
	got := slices.Collect(events)
	testkit.Equal(t, len(got), maxEvents+1)
	testkit.Equal(t, string(got[0].Type)+": "+got[0].Message, "missed: 7 events were not read in time")
}

func FuzzCursor(f *testing.F) {
	f.Add("AQAAAAAAAAABAAAAAAAAAAIAAAAAAAAAAw")
	f.Fuzz(func(t *testing.T, text string) {
		var c, again Cursor
		if c.UnmarshalText([]byte(text)) == nil {
			testkit.Check(t, again.UnmarshalText([]byte(c.String())))
			testkit.Equal(t, again, c)
		}
	})
}
