package seed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

// Limits on what the DNS answers for one seed can cause.
const (
	MaxAddresses = 512
	MaxNesting   = 4
	MaxQueries   = 256
	// SlowAfter is when a look-up counts as slow, and its queries are sent again.
	SlowAfter = 3 * time.Second
	// Timeout is a last resort. The system's resolver usually gives up well before it.
	Timeout = 2 * time.Minute
)

// Target is one address that a seed resolved to.
type Target struct {
	Addr addr.Addr
	Name addr.Addr // the host name that gave Addr, if one did
	ID   peer.ID   // the node that must answer, if the seed names one
}

// Resolver resolves seeds. It keeps no cache, so a TTL holds nothing back.
type Resolver struct{ server string }

// NewResolver returns a resolver that asks server, a host:port, or the
// system's servers if that is empty.
func NewResolver(server string) *Resolver { return &Resolver{server: server} }

// DNS returns a plain resolver, for libp2p's own look-ups.
func (r *Resolver) DNS() *net.Resolver { return r.newDNS() }

// Resolve returns the addresses of s, sorted and without repeats. If only a
// part fails, it returns the rest together with the error.
//
// Every SlowAfter until then, it calls progress with the addresses found so far,
// and an error that says that it is still waiting.
func (r *Resolver) Resolve(ctx context.Context, s Seed, progress func([]Target, error)) ([]Target, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	w := &walk{resolver: r}
	w.visit(ctx, s, 0)
	done := make(chan struct{})
	go func() {
		w.wg.Wait()
		close(done)
	}()

	slow := time.NewTicker(SlowAfter)
	defer slow.Stop()
	for {
		select {
		case <-done:
			return w.result()
		case <-slow.C:
			// Errors are left for the end, when it is known that there is nothing more.
			found, _ := w.result()
			progress(found, errSlow)
		}
	}
}

var errSlow = fmt.Errorf("the DNS server has not answered within %s", SlowAfter)

// walk follows one seed through the names that it leads to, side by side, so
// that one dead name holds up no other.
type walk struct {
	resolver *Resolver
	wg       sync.WaitGroup
	queries  atomic.Int32

	mu    sync.Mutex
	found []Target
	err   error
}

func (w *walk) visit(ctx context.Context, s Seed, depth int) {
	switch {
	case s.Literal():
		w.add(s, s.Addrs[0].IP)
	case depth > MaxNesting:
		w.fail(fmt.Errorf("its dnsaddr records nest more than %d deep; look for a loop", MaxNesting))
	case w.queries.Add(1) > MaxQueries:
		w.fail(fmt.Errorf("it leads to more than %d names; the rest are not used", MaxQueries))
	case s.SRV != "":
		w.wg.Go(func() { w.srv(ctx, s, depth) })
	case s.DNSAddr != "":
		w.wg.Go(func() { w.dnsaddr(ctx, s, depth) })
	default:
		w.wg.Go(func() { w.host(ctx, s) })
	}
}

func (w *walk) host(ctx context.Context, s Seed) {
	name := s.Addrs[0].Host
	ips, err := w.resolver.lookUpHost(ctx, name, s.Addrs[0].Family)
	w.fail(explain(name, err))
	for _, ip := range ips {
		w.add(s, ip)
	}
}

func (w *walk) srv(ctx context.Context, s Seed, depth int) {
	records, err := w.resolver.lookUpSRV(ctx, s.SRV)
	w.fail(explain(s.SRV, err))
	for _, record := range records {
		// The target keeps its final dot. Without it, the search domains would be
		// tried first, and one of them might have another host of that name.
		host := strings.ToLower(record.Target)
		if addr.CheckHost(host) == nil && record.Port != 0 {
			w.visit(ctx, Seed{ID: s.ID, Addrs: addr.Both(addr.Addr{Host: host, Port: record.Port})}, depth+1)
		}
	}
}

func (w *walk) dnsaddr(ctx context.Context, s Seed, depth int) {
	name := "_dnsaddr." + s.DNSAddr
	records, err := w.resolver.lookUpTXT(ctx, name)
	w.fail(explain(name, err))
	for _, record := range records {
		text, ok := strings.CutPrefix(record, "dnsaddr=")
		if !ok {
			continue
		}
		// Such records often list transports that are meant for others.
		next, err := Parse(text)
		if err != nil || s.ID != "" && next.ID != "" && next.ID != s.ID {
			continue
		}
		next.ID = cmp.Or(next.ID, s.ID)
		w.visit(ctx, next, depth+1)
	}
}

// result returns what the walk has found so far.
func (w *walk) result() ([]Target, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := slices.Clone(w.found)
	slices.SortFunc(found, func(a, b Target) int {
		return cmp.Or(a.Addr.IP.Compare(b.Addr.IP), cmp.Compare(a.Addr.Port, b.Addr.Port),
			cmp.Compare(a.Addr.Transport, b.Addr.Transport), cmp.Compare(a.ID, b.ID))
	})
	found = slices.CompactFunc(found, func(a, b Target) bool { return a.Addr == b.Addr && a.ID == b.ID })
	switch {
	case len(found) > MaxAddresses:
		return found[:MaxAddresses], fmt.Errorf("it has more than %d addresses; the rest are not used", MaxAddresses)
	case len(found) == 0 && w.err == nil:
		return nil, errors.New("its DNS records hold no address that Muster can dial")
	}
	return found, w.err
}

func (w *walk) add(s Seed, ip netip.Addr) {
	if ip = ip.Unmap(); ip.IsUnspecified() || ip.IsMulticast() || ip.Zone() != "" {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, a := range s.Addrs {
		t := Target{Addr: a.At(ip), ID: s.ID}
		if a.Host != "" {
			t.Name = a
		}
		if len(w.found) < 8*MaxAddresses {
			w.found = append(w.found, t)
		}
	}
}

func (w *walk) fail(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err == nil {
		w.err = err
	}
}

// explain rewords a resolver error, which names the system's server even when
// another was asked.
func explain(name string, err error) error {
	name = strings.TrimSuffix(name, ".")
	dns, ok := errors.AsType[*net.DNSError](err)
	switch {
	case err == nil:
		return nil
	case !ok:
		return fmt.Errorf("%s: %w", name, err)
	case dns.IsNotFound:
		return fmt.Errorf("%s: no such host", name)
	case dns.IsTimeout, strings.Contains(dns.Err, "canceled"), strings.Contains(dns.Err, net.ErrClosed.Error()):
		return fmt.Errorf("%s: the DNS server did not answer in time", name)
	case strings.Contains(dns.Err, "refused"):
		return fmt.Errorf("%s: no DNS server is listening", name)
	}
	return fmt.Errorf("%s: %s", name, dns.Err)
}
