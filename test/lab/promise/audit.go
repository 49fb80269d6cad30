package promise

import "fmt"

// Owed counts the deliveries that the lasting readers still lack, and describes one. Once
// all is calm, each is due every message that one of the given readers has got.
func (b *Book) Owed(readers []*Reader) (count int, example string) {
	for _, m := range b.messages {
		holder := holderOf(m, readers)
		if holder == nil {
			continue
		}
		for _, n := range b.nodes {
			if n.reader.accountsFor(m) {
				continue
			}
			if count == 0 {
				example = fmt.Sprintf("the reader of n%d lacks %v, which n%d holds", n.index, m, holder.index)
			}
			count++
		}
	}
	return count, example
}

func holderOf(m *message, readers []*Reader) *node {
	for _, r := range readers {
		// A damaged node may deliver from memory what it can no longer read for a peer.
		if r.got.has(m.number) && !r.node.flipped {
			return r.node
		}
	}
	return nil
}
