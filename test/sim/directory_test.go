package sim

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/directory"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/mesh/addr"
	"github.com/muster/muster/internal/mesh/link"
	"github.com/muster/muster/internal/mesh/membership"
	"github.com/muster/muster/internal/routing"
	. "github.com/muster/muster/internal/testkit"
)

// directories is a world's settings for the directory, which runs only if they are there.
type directories struct {
	limits directory.Limits
	// verified has each record whose signature has been checked. Sharing them is what lets
	// a thousand nodes fit in one process.
	verified map[string]*record.Record
	sent     int // bytes, by all nodes
}

func (w *world) withDirectories(limits directory.Limits) *world {
	w.directories = &directories{limits: limits, verified: map[string]*record.Record{}}
	return w
}

func (s *directories) verify(cluster string, raw []byte) (*record.Record, error) {
	if r := s.verified[string(raw)]; r != nil {
		return r, nil
	}
	r, err := record.Verify(cluster, raw)
	if err == nil {
		s.verified[string(raw)] = r
	}
	return r, err
}

// listing is a daemon's directory and router, and what joins them to the rest as package muster does.
type listing struct {
	directory  *directory.Directory
	router     *routing.Router
	neighbours []link.Neighbour
	settled    bool
	routeAt    time.Time
	tags       map[string]string
}

func (d *daemon) openDirectory(fs disk.FS) {
	n := d.node
	d.router = routing.New(n.id)
	d.directory = directory.Open(d.ctx, directory.Config{
		Dir: "/data", Cluster: "sim", Key: n.key, Self: n.id, ForgetAfter: 72 * time.Hour, Limits: d.directories.limits,
		OnProgress: func() {}, OnMembers: func([]roster.Member) { d.routeBy(d.now.Add(d.grain)) }, OnTrouble: d.directoryTrouble,
		FS: fs, Scheduler: d.process, Clock: func() time.Time { return d.now.Add(n.skew) }, Verify: d.directories.verify,
	})
}

func (d *daemon) directoryTrouble(code, message string) {
	excused := code == directory.TroubleDamage && d.node.disk.mayBeDamaged()
	if !d.dead && !excused {
		d.fail("%s warns %s: %s", d.node.name, code, message)
	}
}

// announce publishes the node's profile with these tags.
func (d *daemon) announce(tags map[string]string) {
	d.tags = tags
	profile := record.Profile{Name: d.node.name, Tags: tags, Addrs: []string{d.node.addr.String()}, RetainFor: d.retention.For}
	if !d.node.bystander {
		profile.Topics = []string{topicName}
	}
	d.directory.SetProfile(profile)
	d.stir()
}

func (d *daemon) setNeighbours(s membership.Summary, neighbours []link.Neighbour) {
	settled := !s.Settling && s.Connected > 0
	if settled != d.settled || !slices.Equal(neighbours, d.neighbours) {
		d.settled, d.neighbours = settled, neighbours
		d.directory.SetNeighbours(neighbours, settled)
	}
}

func (d *daemon) routeBy(t time.Time) {
	if d.node.bystander || !d.routeAt.IsZero() && !t.Before(d.routeAt) {
		return
	}
	d.routeAt = t
	d.at(t, func() {
		if !d.dead && d.node.up && d.routeAt.Equal(t) {
			d.route()
			d.stir()
		}
		if d.routeAt.Equal(t) {
			d.routeAt = time.Time{}
		}
	})
}

func (d *daemon) route() {
	stats := d.topic.Stats()
	view := routing.View{Members: d.directory.Members(), Topics: []routing.Topic{{Name: topicName, Waiting: stats.Waiting, Behind: stats.Lag > 0}}}
	for _, each := range d.neighbours {
		view.Neighbours = append(view.Neighbours, each.ID)
	}
	plan := d.router.Plan(d.now, view)
	var want membership.Want
	for _, m := range plan.Links {
		want.Members = append(want.Members, link.Member{ID: m.ID, Addrs: []addr.Addr{Must(addr.Parse(m.Addrs[0]))}})
	}
	d.node.tell(want)
	if d.directory.Loaded() {
		d.engine.SetComplete(plan.Complete)
	}
	d.routeAt = time.Time{}
	d.routeBy(d.now.Add(time.Second))
}

func (d *daemon) serveDirectory(e *end) {
	e.pipe = &pipe{end: e, process: d.process}
	d.Go(func() {
		if err := d.directory.Serve(d.ctx, e.peer, e.pipe, func() {}); errors.Is(err, directory.ErrProtocol) {
			d.fail("%s disconnected %s: %v", d.node.name, e.other.owner.name, err)
		}
	})
}

// member returns another node as this one lists it.
func (n *node) member(id peer.ID) roster.Member {
	m, _ := n.daemon.directory.Member(id)
	n.daemon.stir()
	return m
}

// pipe is the directory's stream at one end of a connection.
type pipe struct {
	end     *end
	process *process
	reader  *goroutine // while it waits
	closed  bool
	in      []byte
}

func (p *pipe) Reset() error {
	p.closed = true
	p.process.resume(&p.reader)
	return nil
}

func (p *pipe) Read(buf []byte) (int, error) {
	for len(p.in) == 0 && !p.closed {
		p.in = nil
		p.process.park(&p.reader)
	}
	if p.closed {
		return 0, io.EOF
	}
	n := copy(buf, p.in)
	p.in = p.in[n:]
	return n, nil
}

func (p *pipe) Write(data []byte) (int, error) {
	if p.closed {
		return 0, io.ErrClosedPipe
	}
	p.process.directories.sent += len(data)
	sent := slices.Clone(data)
	p.end.send(func(to *end) {
		to.pipe.in = append(to.pipe.in, sent...)
		to.pipe.process.resume(&to.pipe.reader)
	})
	return len(data), nil
}
