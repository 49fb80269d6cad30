// Serf sends each message as a user event, with memberlist's settings for
// loopback and no encryption. It takes no event of 64 KiB.
package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"

	w "github.com/muster/muster/bench/worker"
)

type system struct{ *serf.Serf }

func main() { w.Main(start) }

func start(spec w.Spec, deliver func([]byte)) w.System {
	events, c := make(chan serf.Event, 4096), serf.DefaultConfig()
	c.NodeName, c.EventCh, c.LogOutput, c.EventBuffer = fmt.Sprint("n", spec.Index), events, io.Discard, 8192
	c.LeavePropagateDelay, c.MemberlistConfig = 0, memberlist.DefaultLocalConfig()
	m := c.MemberlistConfig
	m.BindAddr, m.BindPort, m.AdvertisePort, m.LogOutput = w.IP(spec.Index), spec.Port, spec.Port, io.Discard
	m.GossipInterval, m.GossipNodes, m.UDPBufferSize = 10*time.Millisecond, w.Size-1, 16<<10
	s := w.Must(serf.Create(c))
	go func() {
		for event := range events {
			if e, ok := event.(serf.UserEvent); ok {
				deliver(e.Payload)
			}
		}
	}()
	var others []string
	for i := range w.Size {
		if i != spec.Index {
			others = append(others, fmt.Sprint(w.IP(i), ":", spec.Port))
		}
	}
	go w.Retry(func() error {
		_, err := s.Join(others, false)
		return err
	})
	return system{s}
}

func (s system) Publish(messages [][]byte) error {
	// Its queue drops what it cannot hold, so the publisher holds back.
	for w.Must(strconv.Atoi(s.Stats()["event_queue"])) > 256 {
		time.Sleep(time.Millisecond)
	}
	for _, m := range messages {
		if err := s.UserEvent("t", slices.Clone(m), false); err != nil {
			return err
		}
	}
	return nil
}

func (s system) Close() {
	_ = s.Leave()
	w.Check(s.Shutdown())
}
