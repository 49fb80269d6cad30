// Package dnsserver is a small real DNS server whose records can change while it
// runs, for the demo and the tests. It imports nothing else of Muster's.
package dnsserver

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// Server answers for the names that it has been given, and says that no other exists.
type Server struct {
	servers []*dns.Server
	addr    string

	mu      sync.Mutex
	records map[string][]dns.RR
	queries map[string]int
	silent  bool
	ignore  func(name string, kind uint16) bool
}

// Start serves UDP and TCP on one free port of an IP address.
func Start(ip string) (*Server, error) { return StartAt(ip, "0") }

// StartAt is Start on a given port.
func StartAt(ip, port string) (*Server, error) {
	s := &Server{records: map[string][]dns.RR{}, queries: map[string]int{}}
	for tries := 0; s.servers == nil; tries++ {
		udp, err := net.ListenPacket("udp", net.JoinHostPort(ip, port))
		if err != nil {
			return nil, err
		}
		s.addr = udp.LocalAddr().String()
		tcp, err := net.Listen("tcp", s.addr)
		if err == nil {
			s.servers = []*dns.Server{{PacketConn: udp}, {Listener: tcp}}
		} else if _ = udp.Close(); tries == 16 {
			return nil, err
		}
	}
	for _, server := range s.servers {
		started := make(chan error, 2)
		server.Handler, server.NotifyStartedFunc = s, func() { started <- nil }
		go func() { started <- server.ActivateAndServe() }()
		if err := <-started; err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Addr returns the server's host:port.
func (s *Server) Addr() string { return s.addr }

// Set replaces a name's records. Each is an IP address, or a type and its data as
// in a zone file. With none, the name no longer exists.
func (s *Server) Set(name string, records ...string) error {
	name = dns.CanonicalName(name)
	var parsed []dns.RR
	for _, record := range records {
		if ip, err := netip.ParseAddr(record); err == nil && ip.Is4() {
			record = "A " + record
		} else if err == nil {
			record = "AAAA " + record
		}
		// A TTL like Docker's, which a node must not wait out.
		rr, err := dns.NewRR(fmt.Sprintf("%s 600 IN %s", name, record))
		if err != nil {
			return err
		}
		parsed = append(parsed, rr)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records[name] = parsed
	return nil
}

// Silence makes the server drop every query, or answer again.
func (s *Server) Silence(silent bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.silent = silent
}

// Ignore makes the server drop the queries that match. With nil, it drops none.
func (s *Server) Ignore(match func(name string, kind uint16) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ignore = match
}

// Queries counts the questions about a name so far.
func (s *Server) Queries(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queries[dns.CanonicalName(name)]
}

// ServeDNS implements dns.Handler.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0] // the library refuses any other number
	name := strings.ToLower(question.Name)
	s.mu.Lock()
	records := s.records[name]
	silent := s.silent || s.ignore != nil && s.ignore(name, question.Qtype)
	s.queries[name]++
	s.mu.Unlock()
	if silent {
		return
	}
	answer := new(dns.Msg).SetReply(query)
	if answer.Authoritative = true; len(records) == 0 {
		answer.Rcode = dns.RcodeNameError
	}
	for _, rr := range records {
		if rr.Header().Rrtype == question.Qtype {
			answer.Answer = append(answer.Answer, dns.Copy(rr))
		}
	}
	if answer.Compress = true; w.LocalAddr().Network() == "udp" {
		answer.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(answer)
}

// Close stops the server.
func (s *Server) Close() error {
	return errors.Join(s.servers[0].Shutdown(), s.servers[1].Shutdown())
}
