// Package directory keeps a node's copy of the records that every member holds: who the
// members are, whom they are connected to, the shared values, who has which document, and
// who has joined or is banned.
//
// A record is signed, and of two for one key the higher version wins. So it does not
// matter in what order records come, or from whom. They travel in two ways:
//
//   - News. A node pushes what it writes to its neighbours. Those announce the record's
//     stamp to theirs, who pull the record from the first that offers it.
//   - Rounds. On connecting, and now and then, neighbours exchange a summary with one digest
//     for each kind. Where those differ, a round walks down the hash trees to the difference.
//
// One lock guards everything, and is never held across a call to the disk or the network.
// All waiting goes through a sched.Scheduler, so the simulator runs this very code.
//
// Of Muster's packages it imports the others in its folder, and access, chunks, disk, link, ranges, sched and wire.
package directory

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/access"
	"github.com/muster/muster/internal/directory/record"
	"github.com/muster/muster/internal/directory/roster"
	"github.com/muster/muster/internal/directory/table"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/documents/chunks"
	"github.com/muster/muster/internal/sched"
)

// Errors that callers tell apart.
var (
	ErrClosed   = errors.New("the node is stopping")
	ErrProtocol = errors.New("it broke the directory's protocol")
	ErrNotReady = errors.New("the node does not have the cluster's members and values yet")
	ErrFull     = errors.New("there is no room for more values")
	ErrUnsaved  = errors.New("the change has been made and passed on, but is not on this node's disk")
	ErrAlive    = errors.New("the member is alive")
	ErrDenied   = errors.New("not permitted")
)

// The codes of OnTrouble.
const (
	TroubleDamage = "directory-damaged"
	TroubleFull   = "directory-full"
	TroubleRecord = "bad-record"
	TroubleRights = "overstepped-rights"
	TroubleReuse  = "invite-reused"
)

// Config is what a Directory needs.
type Config struct {
	Dir     string
	Cluster string
	Key     crypto.PrivKey
	Self    peer.ID
	// Trust and Pass hold until SetTrust. Pass is nil if the node has no invite.
	Trust access.Trust
	Pass  *access.Pass
	// ForgetAfter is the longest that a member which has gone stays listed.
	ForgetAfter time.Duration
	// Limits defaults to DefaultLimits.
	Limits Limits

	// These are called with the lock held, so they must not block or log. OnProgress says
	// that Waiting may have a new answer. OnMembers says that Members has, and gives those
	// that have changed in a way that an application sees, which may be none.
	OnProgress func()
	OnMembers  func(changed []roster.Member)
	OnTrouble  func(code, message string)
	// OnPolicy, if set, says that Policy has a new answer. It must not block either.
	OnPolicy func()
	// OnDocument, if set, says that Document has a new answer for a hash. Nor must this.
	OnDocument func(chunks.Hash)

	FS        disk.FS
	Scheduler sched.Scheduler
	// Clock is the wall clock.
	Clock func() time.Time
	// Verify defaults to record.Verify. The simulator shares its results among nodes.
	Verify func(cluster string, raw []byte) (*record.Record, error)
}

// Directory is safe for concurrent use. Its unexported methods need its lock.
type Directory struct {
	cfg     Config
	signer  record.Signer
	started time.Time

	monitor sched.Monitor
	closed  bool
	table   table.Table

	sessions []*session
	news     newsLog
	pulls    pulls
	loading  loading
	clock    clusterClock
	storage  storage

	self    self
	members members
	values  values
	graves  graves
	control control

	documents documents

	// maintain runs again at once if poked is set, and otherwise at wakeAt.
	poked  bool
	wakeAt time.Time
	wake   sched.Signal
}

// Open reads the records on disk. A disk that fails or stalls is no error: the directory
// works without it, says so in Stats, and does not count as caught up until it is read.
func Open(ctx context.Context, cfg Config) *Directory {
	if cfg.Limits == (Limits{}) {
		cfg.Limits = DefaultLimits
	}
	if cfg.Verify == nil {
		cfg.Verify = record.Verify
	}
	if cfg.OnDocument == nil {
		cfg.OnDocument = func(chunks.Hash) {}
	}
	d := &Directory{
		cfg:     cfg,
		signer:  record.Signer{Cluster: cfg.Cluster, ID: cfg.Self, Key: cfg.Key},
		started: cfg.Scheduler.Now(),
		pulls:   pulls{fetching: map[record.Slot]fetch{}},
		storage: storage{file: journalOf(cfg)},
		members: members{roster: roster.New(cfg.Self), orphans: map[record.ShortID]*record.Record{}},
		control: control{ordersBy: map[peer.ID]int{}},
		values:  values{run: cfg.Scheduler.Random()},
		graves:  graves{pending: map[string]*pendingGraves{}},

		documents: documents{byHash: map[chunks.Hash][]*record.Record{}, byWriter: map[peer.ID]int{}},
	}
	d.monitor.Scheduler = cfg.Scheduler
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.setTrust(cfg.Trust, cfg.Pass)
	d.monitor.Spawn(d.useDisk)
	d.awaitFirstRead(ctx)
	d.monitor.Spawn(d.maintain)
	return d
}

// maintain does all the work that is not a session's or the disk's. Each task first
// checks cheaply whether it has anything to do.
func (d *Directory) maintain() {
	for !d.closed {
		d.poked = false
		d.wakeAt = d.monitor.Now().Add(time.Minute)
		d.writeOwnRecords()
		d.recordOldNeighbours()
		d.stepRoster()
		d.removeGoneMembers()
		d.expireValues()
		d.publishDueGraves()
		d.buryOldDeletions()
		d.dropSpentDocuments()
		d.announceNews()
		d.timeOutSilentPeers()
		if !d.poked {
			d.monitor.AwaitUntil(context.Background(), &d.wake, d.wakeAt)
		}
	}
}

// poke makes maintain run.
func (d *Directory) poke() {
	d.poked = true
	d.wake.Fire()
}

// due reports whether t has come. If it has not, maintain will run again by then.
func (d *Directory) due(t time.Time) bool {
	if !t.After(d.monitor.Now()) {
		return true
	}
	if t.Before(d.wakeAt) {
		d.wakeAt = t
	}
	return false
}

// everyoneFor is how long Drain waits for every neighbour, when one is enough.
const everyoneFor = 300 * time.Millisecond

// Drain refuses further writes of values, and waits until a neighbour has all that this
// node has. It reports false if this node has written values that no peer is known to have.
func (d *Directory) Drain(ctx context.Context) bool {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.values.draining = true
	d.publishAllGraves()
	d.releaseNews()
	everyoneUntil := d.monitor.Now().Add(everyoneFor)
	for {
		answered, waiting := d.pingAll()
		patient := d.monitor.Now().Before(everyoneUntil)
		switch {
		case waiting == 0, answered > 0 && !patient, ctx.Err() != nil:
			// The only member of a cluster has nobody to hand anything to.
			isAlone := d.loading.done && d.members.roster.Len() <= 1
			return answered > 0 || !d.values.unconfirmed || isAlone
		case patient:
			d.monitor.AwaitUntil(ctx, &d.loading.changed, everyoneUntil)
		default:
			d.monitor.Await(ctx, &d.loading.changed)
		}
	}
}

// pingAll pings the sessions that have not been pinged yet, and counts the answers.
func (d *Directory) pingAll() (answered, waiting int) {
	for _, s := range d.sessions {
		if s.ping == 0 {
			s.sendPing()
		}
		if s.pong >= s.ping {
			answered++
		} else {
			waiting++
		}
	}
	return answered, waiting
}

// Close saves what is unsaved, and ends the watches. The connections must be closed too.
func (d *Directory) Close() error {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	d.publishAllGraves()
	d.closed = true
	d.poke()
	d.storage.wake.Fire()
	d.loading.changed.Fire()
	for _, w := range d.values.watchers {
		w.wake.Fire()
	}
	d.monitor.Join()
	return d.storage.closeError()
}

// Stats describes a directory.
type Stats struct {
	Sessions   int
	Keys       int   // that have a value
	ValueBytes int64 // of those keys and their values
	Deletions  int   // deleted and expired values that are still remembered
	// Unrepaired is set if the file was damaged, and no peer has made up for that yet.
	Unrepaired bool
	// InviteProblem is WhyUnusable for this node's own pass.
	InviteProblem string
	// DiskErr is why the file cannot be read or written, and DiskWaiting is for how long
	// the call to the disk that is under way has run.
	DiskErr     error
	DiskWaiting time.Duration
}

// Stats describes the directory. It never waits for the disk.
func (d *Directory) Stats() Stats {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	stats := Stats{
		Sessions: len(d.sessions), Keys: d.values.live.count, ValueBytes: d.values.live.bytes, Deletions: d.values.gone.count,
		Unrepaired: d.storage.damaged && !d.loading.informed, DiskErr: d.storage.err,
	}
	if own := d.control.pass; own != nil {
		stats.InviteProblem = d.whyUnusable(own)
	}
	if !d.storage.busySince.IsZero() {
		stats.DiskWaiting = d.monitor.Now().Sub(d.storage.busySince)
	}
	return stats
}

// Digests sums up the records of each kind. Two nodes with equal digests hold equal records.
func (d *Directory) Digests() (digests [len(record.Kinds)]table.Digest) {
	d.monitor.Lock()
	defer d.monitor.Unlock()
	for i, kind := range record.Kinds {
		digests[i] = d.table.Digest(table.Path{byte(kind)})
	}
	return digests
}
