package membership

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/addr"
	"github.com/muster/muster/internal/addrbook"
	"github.com/muster/muster/internal/link"
	"github.com/muster/muster/internal/seed"
	. "github.com/muster/muster/internal/testkit"
)

// blackHole is a network in which every dial times out.
type blackHole struct {
	Network
	open, all atomic.Int32
}

func (n *blackHole) Dial(context.Context, addr.Addr, bool, func(peer.ID) error) link.Outcome {
	n.all.Add(1)
	n.open.Add(1)
	defer n.open.Add(-1)
	time.Sleep(4 * time.Second)
	return link.Outcome{Cause: link.Unreachable, Reason: "no answer"}
}

func TestALongConnectTakesTurnsAndSaysWhatItLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(blackHole)
		a := NewActor(Config{Self: ID("self"), ForgetAfter: time.Hour}, Environment{
			Network: network, Book: new(addrbook.Book), BookPath: filepath.Join(t.TempDir(), "book"),
			Logger: slog.New(slog.DiscardHandler), OnSummary: func(Summary) {},
		})
		a.Start()
		defer a.Close()
		goal := Goal{Need: 1}
		for port := range maxProbes/2 + 1 {
			goal.Seeds = append(goal.Seeds, Must(seed.Parse(fmt.Sprint("10.0.0.1:", port+1))))
		}
		var most atomic.Int32
		time.AfterFunc(time.Minute/2+time.Millisecond, func() { most.Store(network.open.Load()) })
		_, attempts := a.Connect(t.Context(), goal)
		Equal(t, most.Load(), maxErrands)
		Equal(t, network.all.Load(), maxProbes)
		Contains(t, attempts[0].Err, "too many addresses")
	})
}
