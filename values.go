package muster

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory/record"
)

// MaxValueBytes bounds the data of one shared value.
const MaxValueBytes = record.MaxValue

// Value is a shared value. Its JSON is that of GET /v1/values.
type Value struct {
	Key     string    `json:"key"`
	Data    []byte    `json:"data"`
	From    peer.ID   `json:"from"` // who wrote it
	Time    time.Time `json:"time"`
	Expires time.Time `json:"expires,omitzero"`
	// Deleted is set only by [Node.WatchValues], for a value that was deleted or has expired.
	Deleted bool `json:"-"`
}

func publicValue(r *record.Record, deleted bool) Value {
	content := r.Content.(*record.Value)
	v := Value{Key: r.Key, Data: []byte{}, From: r.Writer, Time: time.Unix(0, r.Time), Deleted: deleted}
	if !deleted {
		v.Data = append(v.Data, content.Data...)
	}
	if content.Expires != 0 {
		v.Expires = time.Unix(0, content.Expires)
	}
	return v
}

// publicValues copies each value only when its turn comes.
func publicValues(records []*record.Record) iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for _, r := range records {
			if !yield(publicValue(r, false)) {
				return
			}
		}
	}
}

// ValueOption changes how a value is set.
type ValueOption struct {
	hasTTL bool
	ttl    time.Duration
}

// TTL makes a value expire after a time, as if it were deleted then.
func TTL(d time.Duration) ValueOption { return ValueOption{hasTTL: true, ttl: d} }

// SetValue gives a key a value on every node. It returns once that is flushed to this node's
// disk, and waits for no other. It does not keep data.
//
// Of two writes to one key the later wins, also if they were on two sides of a split. So this
// is no lock, and there is no compare-and-swap: nodes that read a value and then write it
// can undo each other's changes. After [ErrStorage] the value is set, but may not outlive
// a restart of this node before a peer has it.
func (n *Node) SetValue(ctx context.Context, key string, data []byte, options ...ValueOption) error {
	var o ValueOption
	for _, option := range options {
		o = cmp.Or(option, o)
	}
	if err := cmp.Or(ctx.Err(), checkKey(key)); err != nil {
		return err
	}
	switch {
	case len(data) > MaxValueBytes:
		err := fmt.Errorf("the value has %d bytes, and the limit is %d; split it over several keys", len(data), MaxValueBytes)
		return publicError{err, ErrTooLarge}
	case o.hasTTL && o.ttl <= 0:
		return fmt.Errorf("%w time to live %s; give one above zero, or none", ErrInvalid, o.ttl)
	}
	return fromDirectory(n.directory.Set(ctx, key, data, o.ttl))
}

// DeleteValue takes a key's value away on every node. It is no error if it has none.
func (n *Node) DeleteValue(ctx context.Context, key string) error {
	if err := cmp.Or(ctx.Err(), checkKey(key)); err != nil {
		return err
	}
	return fromDirectory(n.directory.Delete(ctx, key))
}

func checkKey(key string) error {
	if err := record.CheckKey(key); err != nil {
		return fmt.Errorf("%w %w", ErrInvalid, err)
	}
	return nil
}

// Value returns a key's value from this node's own copy, or [ErrNoValue].
//
// This and the other methods for values wait while a node that has just started catches up.
// A new node that has never reached the cluster returns [ErrNotReady], and not "no value".
func (n *Node) Value(ctx context.Context, key string) (Value, error) {
	if err := checkKey(key); err != nil {
		return Value{}, err
	}
	r, err := n.directory.Get(ctx, key)
	switch {
	case err != nil:
		return Value{}, fromDirectory(err)
	case r == nil:
		return Value{}, fmt.Errorf("%w under the key %q", ErrNoValue, key)
	}
	return publicValue(r, false), nil
}

// Values returns the values whose keys start with a prefix, by key, as they are at this moment.
func (n *Node) Values(ctx context.Context, prefix string) (iter.Seq[Value], error) {
	records, err := n.directory.List(ctx, prefix)
	if err != nil {
		return nil, fromDirectory(err)
	}
	return publicValues(records), nil
}

// WatchValues returns the values under a prefix, and then each change to them, with none lost
// in between. The changes end with the error of ctx or [ErrClosed], and can be ranged over once.
//
// Of writes to one key in quick succession, a watcher may see only the last. That is so, too,
// if it is slow: it holds up nobody.
func (n *Node) WatchValues(ctx context.Context, prefix string) (current iter.Seq[Value], changes iter.Seq2[Value, error], err error) {
	records, watcher, err := n.directory.Watch(ctx, prefix)
	if err != nil {
		return nil, nil, fromDirectory(err)
	}
	// The caller may never range over the changes.
	stop := context.AfterFunc(ctx, watcher.Close)
	changes = func(yield func(Value, error) bool) {
		defer stop()
		defer watcher.Close()
		for {
			change, err := watcher.Next(ctx)
			if err != nil {
				yield(Value{}, fromDirectory(err))
				return
			}
			if !yield(publicValue(change.Record, change.Deleted), nil) {
				return
			}
		}
	}
	return publicValues(records), changes, nil
}
