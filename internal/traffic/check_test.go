package traffic

import (
	"testing"

	"github.com/muster/muster/internal/testkit"
)

func TestTheCheckCatchesWhatIsPlanted(t *testing.T) {
	check := func(numbers ...int) Tally {
		var items []Item
		for _, n := range numbers {
			items = append(items, Item{"a", n})
		}
		return Check(map[string]int{"a": 3}, [][]Item{{{"a", 1}, {"a", 2}, {"a", 3}}, items})
	}
	testkit.Equal(t, check(1, 2, 3), Tally{Sent: 3, Received: 6})
	testkit.Equal(t, check(1, 3), Tally{Sent: 3, Received: 5, Lost: 1})
	testkit.Equal(t, check(1, 2), Tally{Sent: 3, Received: 5, Lost: 1})
	testkit.Equal(t, check(1, 2, 2, 3), Tally{Sent: 3, Received: 7, Repeated: 1})
	testkit.Equal(t, check(1, 3, 2), Tally{Sent: 3, Received: 6, OutOfOrder: 1})
	// One that was never confirmed, but that one reader got, is due to the other.
	testkit.Equal(t, check(1, 2, 3, 4), Tally{Sent: 4, Received: 7, Lost: 1})
}
