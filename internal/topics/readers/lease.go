package readers

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/topics/topic"
)

// Caller is a reader's name, and the serial number of the lease under which a program uses it, if any.
// As text that is "billing", or "billing@1767225600000000000".
type Caller struct {
	Name   string
	Serial int64
}

// ParseCaller reads a name, with or without a lease.
func ParseCaller(text string) (c Caller, err error) {
	name, serial, hasLease := strings.Cut(text, "@")
	if hasLease {
		c.Serial, err = strconv.ParseInt(serial, 10, 64)
	}
	if topic.CheckName(name) != nil || hasLease && (err != nil || c.Serial <= 0) {
		return c, fmt.Errorf("%w reader name %.140q; use up to %d letters, digits and . _ - : /, starting with a letter or digit", topic.ErrInvalid, text, topic.MaxName)
	}
	c.Name = name
	return c, nil
}

func (c Caller) String() string { return fmt.Sprint(c.Name, "@", c.Serial) }

// lease is a program's right to read under a name. One that hangs, or whose connection died without
// a word, must not lock out its successor. So the program that began last always wins.
//
// The serial number is the time at which it began. The program keeps that when it reconnects,
// so it is still the older one after a restart of the node.
type lease struct {
	serial int64
	// ctx ends with the session, and its cause says why.
	ctx context.Context
	end context.CancelCauseFunc
}

// newLease gives a caller that has no serial number one above those of the reader's other programs.
// It needs the lock.
func (g *Registry) newLease(r *reader, serial int64) *lease {
	if serial == 0 {
		serial = g.monitor.Now().UnixNano()
		for _, other := range r.holders {
			serial = max(serial, other.serial+1)
		}
	}
	l := &lease{serial: serial}
	l.ctx, l.end = context.WithCancelCause(context.Background())
	return l
}

func (l *lease) err() error {
	if l.ctx.Err() == nil {
		return nil
	}
	return context.Cause(l.ctx)
}

func errRemoved(name string) error { return fmt.Errorf("%w %s: it has been removed", ErrTaken, name) }

func errReplaced(name, target string) error {
	return fmt.Errorf("%w %s: another has begun to read %s under that name; give each program a name of its own", ErrTaken, name, target)
}

// checkLease refuses a caller whose lease on a topic or a pattern has gone. It needs the lock.
func (g *Registry) checkLease(c Caller, target string) error {
	if err := g.usable(); err != nil || c.Serial == 0 {
		return err
	}
	r := g.readers[c.Name]
	if r == nil {
		return errRemoved(c.Name)
	}
	if holder := r.holders[target]; holder != nil && holder.serial > c.Serial {
		return errReplaced(c.Name, target)
	}
	return nil
}

// claim has a lease cover a topic or a pattern. Of two that want the same, the older ends.
// It needs the lock.
func (r *reader) claim(name, target string, l *lease) {
	if r.holders == nil {
		r.holders = map[string]*lease{}
	}
	older, newer := r.holders[target], l
	if older != nil && older.serial > l.serial {
		older, newer = newer, older
	}
	if older != nil && older != newer {
		older.end(errReplaced(name, target))
	}
	r.holders[target] = newer
}
