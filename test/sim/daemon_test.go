package sim

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/membership"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/testkit/memdisk"
	"github.com/muster/muster/internal/topics/replicator"
	"github.com/muster/muster/internal/topics/stream"
	"github.com/muster/muster/internal/topics/topic"
)

const (
	topicName = "t"
	gapAfter  = 4 * time.Second
)

// daemon is one run of a node's topic engine.
type daemon struct {
	*process
	node   *node
	ctx    context.Context // ends when it is killed
	cancel context.CancelFunc
	engine *topic.Engine
	topic  *topic.Topic // nil at a bystander
	listing

	stopReading context.CancelFunc
	caughtUp    bool                 // it has been ready
	loaded      bool                 // its log has opened
	observed    map[stream.ID]uint64 // how far each stream had got at the last check
}

func startDaemon(n *node) *daemon {
	d := &daemon{process: &process{world: n.world}, node: n}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	n.disk.process = d.process
	cfg := topic.Config{
		Dir: "/data", Key: n.key, Self: n.id, Topics: []string{topicName},
		Rule:       func(string) topic.Rule { return topic.Rule{Retention: n.retention, GapAfter: gapAfter} },
		OnProgress: func() {}, OnStall: func() {}, OnTrouble: d.trouble,
		FS: n.disk.Mount(), Scheduler: d.process, Clock: d.Now,
	}
	if n.bystander {
		cfg.Topics = nil
	}
	if d.wary {
		policy := access.NewPolicy(access.Trust{Self: n.id, Authorities: []peer.ID{"authority"}, Strangers: true}, nil, nil)
		cfg.Policy = func() *access.Policy { return policy }
	}
	d.Go(func() { d.run(cfg) })
	return d
}

func (d *daemon) run(cfg topic.Config) {
	// A supervisor starts a node again if its folder cannot even be listed.
	for d.engine == nil && !d.dead {
		var err error
		if d.engine, err = topic.Open(d.ctx, cfg); err != nil {
			d.sleep(time.Second)
		}
	}
	if d.directories != nil && !d.dead {
		d.engine.SetComplete(map[string]bool{})
		d.openDirectory(cfg.FS)
		defer d.directory.Close()
		d.announce(nil)
	}
	if !d.dead {
		d.node.join()
		if !d.node.bystander {
			d.topic = Must(d.engine.Follow(topicName))
			d.Go(func() { d.node.app.read(d) })
		}
		d.Wait(d.ctx, nil, time.Time{})
	}
	if d.engine != nil {
		_ = d.engine.Close() // its disk is gone
	}
}

// kill lets the goroutines wind down. They can no longer reach the disk or a peer.
func (d *daemon) kill() {
	d.dead = true
	d.cancel()
	d.stir()
}

func (d *daemon) trouble(code, _, message string) {
	if d.dead {
		return
	}
	d.logf("%s warns %s: %s", d.node.name, code, message)
	if strings.Contains(message, "lost in several places") && d.node.disk.damages > 1 {
		d.node.disk.ruined = true
	}
	if (code == topic.TroubleForged || code == topic.TroubleBadSeal) && !d.anyLiar {
		d.fail("%s blames an honest peer: %s", d.node.name, message)
	}
	if (code == topic.TroubleDamage || code == topic.TroubleReset) && !d.node.disk.mayBeDamaged() {
		d.fail("%s reports damage to a sound disk: %s", d.node.name, message)
	}
}

func (d *daemon) setMembers(m *membership.Machine) {
	s := m.Summary()
	d.engine.SetMembers(s.Members, s.Absent)
	if d.directories != nil {
		d.setNeighbours(s, m.Neighbours())
	}
	d.stir()
}

func (d *daemon) serve(e *end) {
	e.conn = newConn(e, d.process)
	if d.directories != nil {
		d.serveDirectory(e)
	}
	if d.node.bystander && e.other.owner.bystander {
		return // neither has a topic to speak of
	}
	d.Go(func() {
		err := d.engine.Serve(d.ctx, replicator.Source{Peer: e.peer, Link: e.link}, e.conn, func() {})
		if errors.Is(err, topic.ErrProtocol) {
			d.fail("%s disconnected %s: %v", d.node.name, e.other.owner.name, err)
			e.close(link.Failed)
		}
	})
}

// drive is a node's disk, and its troubles.
type drive struct {
	*memdisk.Disk
	process *process
	born    time.Time

	// Until stalledTill, the calls that stalls picks wait.
	stalledFrom, stalledTill time.Time
	stalls                   func(memdisk.Op) bool
	// Until failingTill, those that fails picks fail.
	failingTill time.Time
	fails       func(memdisk.Op) bool

	damages   int  // bits flipped and files lost
	faulted   bool // it has failed a call, or been full
	powerCuts int
	// ruined is set once entries are lost from both files in several places, and the
	// node has said so. It cannot always find room for them again.
	ruined bool
}

func newDrive(n *node) *drive {
	d := &drive{Disk: memdisk.New(func() time.Time { return n.now }), born: n.now}
	d.SetHook(d.before)
	return d
}

func (d *drive) before(op memdisk.Op, _ string) error {
	p := d.process
	// Other goroutines get to run in the middle of the store's work.
	if op == memdisk.Sync {
		p.sleep(p.upTo(8 * time.Millisecond))
	} else if p.rand.IntN(4) == 0 {
		p.sleep(p.upTo(300 * time.Microsecond))
	}
	if p.now.Before(d.stalledTill) && d.stalls(op) {
		p.sleep(d.stalledTill.Sub(p.now))
	}
	if !p.now.Before(d.failingTill) || !d.fails(op) {
		return nil
	}
	if op == memdisk.Open {
		return syscall.EMFILE
	}
	return syscall.EIO
}

// mayBeDamaged reports whether the files may be other than they were written. A
// power cut can tear what was not flushed.
func (d *drive) mayBeDamaged() bool { return d.damages+d.powerCuts > 0 }
