// Package httpapi serves a node over HTTP. It uses only what package muster
// exports, beside the dashboard's page, framing, and the settings' way of reading a time.
package httpapi

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/muster/muster"
)

// What an HTTP client can make the node hold. docs/limits.md lists them.
const (
	maxConns       = 2048
	maxHeaderBytes = 16 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	// writeTimeout cuts off a reader that takes nothing. It resumes by cursor.
	writeTimeout = 2 * time.Minute
)

//go:embed openapi.json
var openAPI []byte

// Server is a node's HTTP API.
type Server struct {
	// TrustProxy lets a proxy on this host pass for a loopback caller. It matters
	// only when there are no tokens. Set it before Serve.
	TrustProxy bool
	// Reload, if set before Serve, answers POST /v1/reload.
	Reload func() (muster.Reloaded, error)

	node     *muster.Node
	keyring  keyring
	maxBody  int
	bodies   *semaphore.Weighted
	messages *semaphore.Weighted
	streams  *semaphore.Weighted
	closing  context.Context // ends when Close is called
	mux      *http.ServeMux
	http     *http.Server
	conns    atomic.Int32
	// heartbeat is how long a stream may be idle.
	heartbeat time.Duration
}

// New returns the API of a node. With no tokens, only direct loopback callers get
// more than the probes.
func New(node *muster.Node, tokens Tokens, logger *slog.Logger) *Server {
	s := &Server{
		node: node, maxBody: node.Status().MaxMessageBytes, heartbeat: heartbeatAfter,
		bodies: semaphore.NewWeighted(bodyBudget), messages: semaphore.NewWeighted(messagesBudget),
		streams: semaphore.NewWeighted(streamsBudget), mux: http.NewServeMux(),
	}
	s.keyring.streams = map[*http.Request]openedStream{}
	s.SetTokens(tokens)
	routes := s.routes()
	for _, r := range routes {
		s.mux.Handle(r.method+" "+r.path, r)
		// Without this, ServeMux would redirect /v1/topics by itself, to an absolute path.
		parent := path.Dir(r.path)
		hasParent := slices.ContainsFunc(routes, func(other route) bool { return other.method == r.method && other.path == parent })
		if strings.HasSuffix(r.path, "...}") && !hasParent {
			s.mux.HandleFunc(r.method+" "+parent, redirectToFinalSlash)
		}
	}
	s.mux.HandleFunc("/", s.noRoute)
	s.http = &http.Server{
		Handler: s, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		ConnState: s.count, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	var beginClosing context.CancelFunc
	s.closing, beginClosing = context.WithCancel(context.Background())
	s.http.RegisterOnShutdown(beginClosing)
	return s
}

// Serve serves until Close.
func (s *Server) Serve(listener net.Listener) error {
	if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Close lets the replies under way finish, briefly. Close the node first, which
// ends the streams.
func (s *Server) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		return s.http.Close()
	}
	return nil
}

func (s *Server) count(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		if s.conns.Add(1) > maxConns {
			body := fmt.Sprintf(`{"error":{"code":"busy","message":"the API has %d connections open; close some"}}`, maxConns)
			_ = conn.SetWriteDeadline(time.Now().Add(10 * time.Millisecond))
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
			_ = conn.Close()
		}
	case http.StateClosed, http.StateHijacked:
		s.conns.Add(-1)
	default:
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	if r.ContentLength != 0 {
		// net/http reads on in a body that nobody wants, for as long as it is let.
		_ = control.SetReadDeadline(time.Now().Add(stallTimeout))
	}
	r = dropDoubledSlash(r)
	tokens := s.keyring.tokens.Load()
	has, admitted := s.admit(w, r, tokens)
	if !admitted {
		return
	}
	w.Header().Set("Muster-Role", has.String())
	if r.Method == http.MethodGet || r.URL.Query().Has("stream") {
		watched, done := s.keyring.watch(r, tokens)
		defer done()
		r = watched
	}
	r = withRole(r, has)
	asked := r.URL.EscapedPath()
	clean := cleanPath(asked)
	switch {
	case clean == asked:
		s.mux.ServeHTTP(w, r)
	case strings.HasPrefix(asked, "/v1/values/"), strings.HasPrefix(asked, "/v1/tags/"):
		// A redirect would quietly lead to another key.
		fail(w, invalid("the key has two slashes in a row, or a part that is only dots; write its slashes as %%2F and its dots as %%2E"))
	default:
		redirect(w, r, clean)
	}
}
