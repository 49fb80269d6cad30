// Package traffic publishes numbered messages to a cluster over HTTP, reads them
// at every node, and checks what arrived. The check goes by the numbers in the
// bodies alone, and trusts none of Muster's own. Of Muster's packages it imports
// only client.
package traffic

import "fmt"

// Item is one message: the Nth of a series, which one publisher sent in order.
type Item struct {
	Series string
	N      int
}

// Tally is what the check found, summed over the readers.
type Tally struct {
	Sent, Received             int
	Lost, Repeated, OutOfOrder int
	Gaps                       int
}

// Clean reports whether every reader got every message, once and in order.
func (t Tally) Clean() bool { return t.Lost+t.Repeated+t.OutOfOrder+t.Gaps == 0 }

func (t Tally) String() string {
	return fmt.Sprintf("%d sent, %d received, %d lost, %d repeated, %d out of order, %d gaps", t.Sent, t.Received, t.Lost, t.Repeated, t.OutOfOrder, t.Gaps)
}

// Check compares what each reader got with how many of each series were
// confirmed as published. What any reader got beyond that, all must get.
func Check(confirmed map[string]int, readers [][]Item) (t Tally) {
	due := map[string]int{}
	for series, n := range confirmed {
		due[series] = n
	}
	for _, items := range readers {
		for _, item := range items {
			due[item.Series] = max(due[item.Series], item.N)
		}
	}
	for _, n := range due {
		t.Sent += n
	}
	for _, items := range readers {
		seen, highest := map[Item]bool{}, map[string]int{}
		for _, item := range items {
			switch {
			case seen[item]:
				t.Repeated++
			case item.N < highest[item.Series]:
				t.OutOfOrder++
			}
			seen[item], highest[item.Series] = true, max(highest[item.Series], item.N)
		}
		t.Received += len(items)
		t.Lost += t.Sent - len(seen)
	}
	return t
}
