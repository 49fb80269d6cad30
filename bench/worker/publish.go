package worker

import (
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"
)

// Load says what to publish. It ends after For, after Count, or when halted.
type Load struct {
	Phase      byte
	Size       int
	Batch      int           // messages in each call
	Goroutines int           // that call at once
	Every      time.Duration // between calls; 0 is as fast as the system takes them
	For        time.Duration
	Count      int
	Timed      bool // note how long each call takes
	Streamed   bool // one message in each call, through the system's Streamer if it has one
}

// A message begins with its phase, its series, its number and when it was sent,
// in hexadecimal so that it can be a line.
const (
	phaseAt, seriesAt, numberAt, timeAt, headerSize = 0, 1, 2, 10, 26
	digits                                          = "0123456789abcdef"
)

func putHex(to []byte, n uint64) {
	for i := len(to) - 1; i >= 0; i, n = i-1, n>>4 {
		to[i] = digits[n&15]
	}
}

func getHex(from []byte) (n uint64) {
	for _, c := range from {
		n = n<<4 | uint64(c&15+9*(c>>6))
	}
	return n
}

type publisher struct {
	began  time.Time
	sent   atomic.Int64
	halted atomic.Bool
	wg     sync.WaitGroup

	mu    sync.Mutex
	calls []time.Duration
}

func (p *publisher) halt() {
	p.halted.Store(true)
	p.wg.Wait()
}

func publish(system System, series int, load Load) *publisher {
	p := &publisher{began: time.Now()}
	var next atomic.Int64
	send, flush := system.Publish, func() error { return nil }
	if streamer, ok := system.(Streamer); ok && load.Streamed {
		send = func(one [][]byte) error { return streamer.Send(one[0]) }
		flush = streamer.Flush
	}
	for range load.Goroutines {
		p.wg.Go(func() {
			defer func() { Check(flush()) }()
			batch := newBatch(load, series)
			for calls := 0; !p.halted.Load() && (load.For == 0 || time.Since(p.began) < load.For); calls++ {
				if load.Every > 0 {
					time.Sleep(time.Until(p.began.Add(time.Duration(calls) * load.Every)))
				}
				first, now := int(next.Add(int64(load.Batch)))-load.Batch, uint64(time.Now().UnixNano())
				if load.Count > 0 && first >= load.Count {
					return
				}
				for i, m := range batch {
					putHex(m[numberAt:timeAt], uint64(first+i))
					putHex(m[timeAt:headerSize], now)
				}
				// Only what the system accepted is due, so a refusal is no loss.
				for send(batch) != nil {
					if time.Sleep(10 * time.Millisecond); p.halted.Load() || load.For > 0 && time.Since(p.began) > load.For {
						return
					}
				}
				if load.Timed {
					p.mu.Lock()
					p.calls = append(p.calls, time.Since(time.Unix(0, int64(now))))
					p.mu.Unlock()
				}
				p.sent.Add(int64(load.Batch))
			}
		})
	}
	return p
}

func newBatch(load Load, series int) (batch [][]byte) {
	for range load.Batch {
		m := make([]byte, load.Size)
		rand.Read(m)
		for i := range m {
			m[i] = '0' + m[i]&63
		}
		m[phaseAt], m[seriesAt] = '0'+load.Phase, '0'+byte(series)
		batch = append(batch, m)
	}
	return batch
}
