package traffic

import (
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit"
)

func read(numbers ...int) *reader {
	r := newReader("r")
	for _, n := range numbers {
		r.got("a", n)
	}
	return r
}

func wiped(r *reader) *reader {
	r.ended = true
	return r
}

// beside checks r along with a reader that got all three confirmed messages.
func beside(r *reader) Tally {
	readers := []*reader{read(1, 2, 3), r}
	return check(readers, dueTo(readers, reach{"a": 3}))
}

func TestTheCheckCatchesWhatIsPlanted(t *testing.T) {
	testkit.Equal(t, beside(read(1, 2, 3)), Tally{Sent: 3, Received: 6})
	testkit.Equal(t, beside(read(1, 3)), Tally{Sent: 3, Received: 5, Lost: 1})
	testkit.Equal(t, beside(read(1, 2)), Tally{Sent: 3, Received: 5, Lost: 1})
	testkit.Equal(t, beside(read(1, 2, 2, 3)), Tally{Sent: 3, Received: 7, Repeated: 1})
	testkit.Equal(t, beside(read(1, 3, 2)), Tally{Sent: 3, Received: 6, OutOfOrder: 1})
	// One that was never confirmed, but that one reader got, is due to the other.
	testkit.Equal(t, beside(read(1, 2, 3, 4)), Tally{Sent: 4, Received: 7, Lost: 1})
}

func TestAWipeHidesNoFaultAndMakesNone(t *testing.T) {
	testkit.Equal(t, beside(wiped(read(1))), Tally{Sent: 3, Received: 4})
	testkit.Equal(t, beside(wiped(read(1, 2, 3, 4))), Tally{Sent: 3, Received: 7})
	testkit.Equal(t, beside(wiped(read(1, 3))), Tally{Sent: 3, Received: 5, Lost: 1})
	testkit.Equal(t, beside(wiped(read(1, 1))), Tally{Sent: 3, Received: 5, Repeated: 1})
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	testkit.Equal(t, strings.Join(read(1, 4).lacks(reach{"a": 6}), "; "), "r skipped 2 of a, from 2 to 3; r has 4 of the 6 of a")
}
