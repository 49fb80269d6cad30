package table

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/muster/muster/internal/directory/record"
	. "github.com/muster/muster/internal/testkit"
)

func TestADigestDependsOnlyOnWhatIsHeld(t *testing.T) {
	root := Path{byte(record.KindValue)}
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var worn Table
		held := map[record.Slot]*record.Record{}
		keys := 1 + random.IntN(1500)
		for step := range 3000 {
			slot := record.SlotOf(record.KindValue, fmt.Sprint(random.IntN(keys)))
			before := worn.Digest(root)
			had := held[slot] != nil
			if random.IntN(3) == 0 {
				worn.Delete(slot)
				delete(held, slot)
			} else {
				held[slot] = &record.Record{Stamp: record.Stamp{Slot: slot, Version: record.Version{Time: int64(step)}}}
				worn.Put(held[slot])
			}
			Equal(t, worn.Get(slot), held[slot])
			Equal(t, worn.Digest(root) != before, had || held[slot] != nil)
		}

		var fresh Table
		for r := range maps.Values(held) {
			fresh.Put(r)
		}
		Equal(t, worn.Count(record.KindValue), len(held))
		Equal(t, worn.Digest(root), fresh.Digest(root))
	}
}
