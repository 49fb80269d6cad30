package seed

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"time"
)

// ipv4After is how long a query for both kinds of address has, before IPv4 is also
// asked for alone.
const ipv4After = time.Second

// question is one call to a resolver.
type question[T any] func(context.Context, *net.Resolver) (T, error)

// newDNS returns a resolver of its own for each question. Go joins equal questions
// to one resolver, so a retry would only wait for the query that hangs.
func (r *Resolver) newDNS() *net.Resolver {
	return &net.Resolver{PreferGo: r.server != "", Dial: r.dial}
}

func (r *Resolver) dial(ctx context.Context, network, server string) (net.Conn, error) {
	if r.server != "" {
		server = r.server
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, server)
	if err != nil {
		return nil, err
	}
	// Go's resolver goes on reading after a cancellation, which would hold up a node
	// that is stopping. It ends ctx after each exchange, so this always runs.
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return conn, nil
}

// ask puts a question, and gives it as long as the system's resolver takes. That
// waits 5 s for a dead name server before it tries the next, for each search domain,
// so any short limit would fail for ever on a host where other programs work.
//
// A query can also hang where a fresh one would be answered: Docker's resolver takes
// 10 s over a name that has no task yet, even if one starts meanwhile. So the question
// is put again every SlowAfter, beside the first. fallback, if set, is put once, after
// ipv4After. Only a success of those counts; a failure is the first query's to report.
func ask[T any](ctx context.Context, r *Resolver, first, fallback question[T]) (T, error) {
	type answer struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	answers := make(chan answer, 3) // one from each goroutine
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()

	wg.Go(func() {
		value, err := first(ctx, r.newDNS())
		answers <- answer{value, err}
	})
	wg.Go(func() {
		pause := time.NewTicker(SlowAfter)
		defer pause.Stop()
		for await(ctx, pause.C) {
			brief, cancel := context.WithTimeout(ctx, SlowAfter)
			value, err := first(brief, r.newDNS())
			cancel()
			if err == nil {
				answers <- answer{value: value}
				return
			}
		}
	})
	wg.Go(func() {
		if fallback == nil || !await(ctx, time.After(ipv4After)) {
			return
		}
		value, err := fallback(ctx, r.newDNS())
		if err == nil {
			answers <- answer{value: value}
		}
	})
	got := <-answers
	return got.value, got.err
}

// await reports whether the time came before ctx ended.
func await(ctx context.Context, due <-chan time.Time) bool {
	select {
	case <-due:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// lookUpHost returns a name's addresses. family is 4, 6, or 0 for both.
func (r *Resolver) lookUpHost(ctx context.Context, name string, family uint8) ([]netip.Addr, error) {
	over := func(network string) question[[]netip.Addr] {
		return func(ctx context.Context, dns *net.Resolver) ([]netip.Addr, error) {
			return dns.LookupNetIP(ctx, network, name)
		}
	}
	switch family {
	case 4:
		return ask(ctx, r, over("ip4"), nil)
	case 6:
		return ask(ctx, r, over("ip6"), nil)
	}
	// Some servers never answer a query for IPv6, and Go holds back the IPv4
	// addresses until that query has timed out.
	return ask(ctx, r, over("ip"), over("ip4"))
}

func (r *Resolver) lookUpSRV(ctx context.Context, name string) ([]*net.SRV, error) {
	return ask(ctx, r, func(ctx context.Context, dns *net.Resolver) ([]*net.SRV, error) {
		_, records, err := dns.LookupSRV(ctx, "", "", name)
		return records, err
	}, nil)
}

func (r *Resolver) lookUpTXT(ctx context.Context, name string) ([]string, error) {
	return ask(ctx, r, func(ctx context.Context, dns *net.Resolver) ([]string, error) {
		return dns.LookupTXT(ctx, name)
	}, nil)
}
