// Package longpath joins two network namespaces by a path that delays and loses packets, on
// a kernel that may have no netem. It needs root.
package longpath

import (
	"errors"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	mtu = 1500
	// maxInFlight is what the path holds each way. It loses what comes beyond that.
	maxInFlight = 4096
)

// End makes a TUN device in the namespace of the calling thread.
func End(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	descriptor, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlIfreq(descriptor, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(err, unix.Close(descriptor))
	}
	return os.NewFile(uintptr(descriptor), name), nil
}

// Path describes what happens to packets.
type Path struct {
	RoundTrip time.Duration
	Loss      float64 // the share of those that are lost, each way
}

// Join carries packets between two ends, until stop closes them.
func (p Path) Join(a, b *os.File) (stop func() error) {
	var carrying sync.WaitGroup
	for from, to := range map[*os.File]*os.File{a: b, b: a} {
		inFlight := make(chan packet, maxInFlight)
		carrying.Go(func() { p.take(from, inFlight) })
		carrying.Go(func() { deliver(inFlight, to) })
	}
	return func() error {
		defer carrying.Wait()
		return errors.Join(a.Close(), b.Close())
	}
}

type packet struct {
	data []byte
	due  time.Time
}

func (p Path) take(from *os.File, inFlight chan<- packet) {
	defer close(inFlight)
	for {
		data := make([]byte, mtu)
		n, err := from.Read(data)
		if err != nil {
			return // the end has closed
		}
		if rand.Float64() >= p.Loss && len(inFlight) < maxInFlight {
			inFlight <- packet{data[:n], time.Now().Add(p.RoundTrip / 2)}
		}
	}
}

func deliver(inFlight <-chan packet, to *os.File) {
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data) // an end that is down loses it, as a real one would
	}
}
