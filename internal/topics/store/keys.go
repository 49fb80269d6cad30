package store

import "github.com/muster/muster/internal/topics/stream"

// MaxKeys is how many idempotency keys are remembered.
const MaxKeys = 1 << 16

// keyTable remembers where the latest idempotency keys were published.
type keyTable struct {
	places map[stream.Key]stream.Position
	order  []stream.Key
}

func (t *keyTable) add(key stream.Key, at stream.Position) {
	if t.places == nil {
		t.places = map[stream.Key]stream.Position{}
	}
	if len(t.order) == MaxKeys {
		delete(t.places, t.order[0])
		t.order = t.order[1:]
	}
	t.places[key] = at
	t.order = append(t.order, key)
}

// Lookup returns where the message with an idempotency key was published.
func (s *Store) Lookup(key stream.Key) (stream.Position, bool) {
	at, ok := s.keys.places[key]
	return at, ok
}
