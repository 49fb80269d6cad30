package directory

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/table"
	"github.com/muster/muster/internal/sched"
	"github.com/muster/muster/internal/wire"
)

const (
	// summaryEvery is how often each neighbour gets a summary, at the least.
	summaryEvery = 30 * time.Second
	// A frame is closed once it has frameBytes of records and stamps. The last record,
	// a pull and the branches of an answer all fit in the rest of maxFrame.
	frameBytes = 128 << 10
	maxFrame   = 1 << 20
)

// Conn is the stream on which two nodes exchange their records.
type Conn interface {
	io.ReadWriter
	Reset() error
}

// session is one connection. It has a goroutine that reads and one that writes. The
// reader never waits for the writer, so two nodes cannot block each other.
type session struct {
	directory *Directory
	peer      peer.ID
	conn      Conn
	heardAt   time.Time
	ended     bool
	wake      sched.Signal // for the writer
	wakeAt    time.Time

	// What is owed to the peer.
	newsAt    uint64 // the position in the news log
	summaryAt time.Time
	told      standing // in the last summary
	answering *answer  // to its pull
	pinged    uint64   // its ping, until that is answered

	// What this node asks of the peer.
	puller
	ping, pingSent, pong uint64

	// synced is set once a round has ended, and complete once one has against a peer that
	// was not itself still loading.
	synced, complete bool
	peerClock        clockReading

	clearance
	// refused is the peer's records that the present policy keeps out, so that each round
	// does not fetch them again.
	refused map[record.Stamp]bool
}

// answer is what is left to send of the answer to a pull.
type answer struct {
	slots []record.Slot
	paths []table.Path
}

// Serve exchanges records with a peer until the connection ends, or until ctx does.
// It calls heard whenever something arrives.
func (d *Directory) Serve(ctx context.Context, id peer.ID, conn Conn, heard func()) error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	now := d.monitor.Now()
	s := &session{directory: d, peer: id, conn: conn, heardAt: now, summaryAt: now, newsAt: d.news.end()}
	s.began = now
	d.sessions = append(d.sessions, s)
	d.monitor.Spawn(func() { s.write(ctx) })

	var err error
	d.monitor.Unlocked(func() {
		err = s.read(ctx, heard)
		_ = conn.Reset() // it has ended either way
	})
	s.ended = true
	s.wake.Fire()
	d.sessions = slices.DeleteFunc(d.sessions, func(other *session) bool { return other == s })
	s.endPull()
	s.endStage()
	d.relist(id)
	d.progress()
	return err
}

// read runs without the lock.
func (s *session) read(ctx context.Context, heard func()) error {
	in := bufio.NewReaderSize(s.conn, 1<<10)
	for {
		raw, err := wire.ReadFrame(in, nil, maxFrame)
		if errors.Is(err, wire.ErrTooLarge) {
			return fmt.Errorf("%w: %w", ErrProtocol, err)
		}
		if err != nil {
			return err
		}
		heard()
		var frame wire.Exchange
		err = proto.Unmarshal(raw, &frame)
		if err == nil {
			err = s.receive(ctx, &frame)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrProtocol, err)
		}
	}
}

// receive checks a frame's signatures, and then takes the lock to apply it.
func (s *session) receive(ctx context.Context, frame *wire.Exchange) error {
	d := s.directory
	var records []*record.Record
	var refusal error
	for _, raw := range frame.GetRecords() {
		r, err := d.cfg.Verify(d.cfg.Cluster, raw)
		switch {
		case err == nil:
			records = append(records, r)
		case !errors.Is(err, record.ErrUnknownKind):
			refusal = err
		}
	}

	d.monitor.Lock()
	defer d.monitor.Unlock()
	defer s.wakeIfNeeded(frame)
	s.heardAt = d.monitor.Now()
	if refusal != nil {
		// The connection stays, since it also carries messages that may be sound.
		d.cfg.OnTrouble(TroubleRecord, fmt.Sprintf("%s passed on a record that this node refuses: %v", s.peer, refusal))
	}
	for _, r := range records {
		if kind := r.Slot.Kind(); kind == record.KindValue || kind == record.KindGraves || kind == record.KindDocument {
			s.awaitCleared(ctx)
		}
		d.merge(r, origin{session: s, quiet: s.pulledInBulk(r)})
	}
	d.refreshPolicy()
	if d.dropBuried() {
		// A buried record may have kept out a newer write with a lower version.
		s.startBlindRound()
	}
	if err := s.receivePulled(frame.GetPulled()); err != nil {
		return err
	}
	if err := record.EachStamp(frame.GetStamps(), s.receiveStamp); err != nil {
		return err
	}
	if summary := frame.GetSummary(); summary != nil {
		s.readClock(summary.GetClock())
		d.noteSummary(summary)
		s.startRound(summary)
	}
	s.pinged = max(s.pinged, frame.GetPing())
	if frame.GetPong() > s.pong {
		s.pong = frame.GetPong()
		d.loading.changed.Fire()
	}
	return s.receivePull(frame.GetPull())
}

// wakeIfNeeded spares the writer the commonest frame: stamps of records that are here already.
func (s *session) wakeIfNeeded(frame *wire.Exchange) {
	if !s.isIdle() || s.answering != nil || s.pinged > 0 || frame.GetPulled() != nil {
		s.wake.Fire()
	}
}

func (s *session) receivePull(pull *wire.Pull) error {
	if pull == nil {
		return nil
	}
	const slotBytes = len(record.Slot{})
	slots := pull.GetSlots()
	switch {
	case s.answering != nil:
		return errors.New("it pulled again before it had its answer")
	case len(slots)%slotBytes != 0 || len(slots) > maxPullSlots*slotBytes || len(pull.GetPaths()) > maxPullPaths:
		return errors.New("its pull is malformed, or too large")
	}
	a := new(answer)
	for slot := range slices.Chunk(slots, slotBytes) {
		a.slots = append(a.slots, record.Slot(slot))
	}
	for _, path := range pull.GetPaths() {
		if !table.Path(path).Valid() {
			return errors.New("its pull has a malformed path")
		}
		a.paths = append(a.paths, path)
	}
	s.answering = a
	return nil
}

// write runs with the lock, which it releases to write and to wait.
func (s *session) write(ctx context.Context) {
	m := &s.directory.monitor
	defer m.Unlocked(func() { _ = s.conn.Reset() }) // which ends the reading too
	var err error
	for err == nil && !s.ended && ctx.Err() == nil {
		frame := s.nextFrame()
		if wire.Empty(frame) {
			m.AwaitUntil(ctx, &s.wake, s.wakeAt)
			continue
		}
		m.Unlocked(func() { err = wire.Write(s.conn, frame) })
	}
}

// nextFrame returns what there is to say now, and sets wakeAt.
func (s *session) nextFrame() *wire.Exchange {
	d := s.directory
	now := d.monitor.Now()
	s.wakeAt = now.Add(summaryEvery)
	frame := new(wire.Exchange)

	// News and an answer each get half of the room, so that neither can starve the other.
	s.addNews(frame, frameBytes/2)
	s.addAnswer(frame, frameBytes/2)
	frame.Pull = s.nextPull()
	if s.due(s.summaryAt) {
		s.told = d.standing()
		frame.Summary = d.summary(s.told)
		// The jitter keeps the neighbours of a node that has just started out of step.
		s.summaryAt = now.Add(summaryEvery - time.Duration(d.monitor.Random()%uint64(summaryEvery/4)))
	}
	if s.pingSent < s.ping && s.newsAt >= d.news.released {
		s.pingSent = s.ping
		frame.Ping = s.ping
	}
	if s.isIdle() {
		frame.Pong = s.pinged
		s.pinged = 0
	}
	return frame
}

// due reports whether t has come. If it has not, the writer will wake by then.
func (s *session) due(t time.Time) bool {
	if !t.After(s.directory.monitor.Now()) {
		return true
	}
	if t.Before(s.wakeAt) {
		s.wakeAt = t
	}
	return false
}

func (s *session) addAnswer(frame *wire.Exchange, room int) {
	a := s.answering
	if a == nil {
		return
	}
	for ; len(a.slots) > 0; a.slots = a.slots[1:] {
		if room <= 0 {
			return
		}
		if r := s.directory.table.Get(a.slots[0]); r != nil {
			frame.Records = append(frame.Records, r.Raw)
			room -= len(r.Raw)
		}
	}
	frame.Pulled = new(wire.Pulled)
	for _, path := range a.paths {
		children, stamps := s.directory.table.Describe(path)
		frame.Pulled.Branches = append(frame.Pulled.Branches, &wire.Branch{Children: children, Stamps: stamps})
	}
	s.answering = nil
}

func (d *Directory) summary(own standing) *wire.Summary {
	summary := &wire.Summary{
		Digests: map[uint32][]byte{}, Clock: d.cfg.Clock().UnixNano(),
		Loading: own.loading, Loaded: own.loaded, Partial: own.partial,
	}
	for _, kind := range record.Kinds {
		if d.table.Count(kind) > 0 {
			digest := d.table.Digest(table.Path{byte(kind)})
			summary.Digests[uint32(kind)] = digest[:]
		}
	}
	return summary
}

func (s *session) sendSummary() {
	s.summaryAt = s.directory.monitor.Now()
	s.wake.Fire()
}

func (d *Directory) sendSummaries() {
	for _, s := range d.sessions {
		s.sendSummary()
	}
}

// sendPing asks the peer to say when it has all that this node has now.
func (s *session) sendPing() {
	s.ping++
	s.sendSummary()
}
