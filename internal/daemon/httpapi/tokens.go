package httpapi

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
)

// role is what a caller may do. Each includes those before it.
type role int

const (
	nobody  role = iota
	monitor      // sees how the node and the cluster are doing
	reader       // also reads messages, values and documents
	full         // also changes things
)

func (r role) String() string { return [...]string{"none", "monitor", "read", "full"}[r] }

// Tokens is the tokens of each role. With none in Full, a direct caller on loopback that
// sends no other has full rights.
type Tokens struct{ Full, Read, Monitor []string }

// roleOf returns the role of a request's token. Its time does not depend on the tokens' text.
func (t *Tokens) roleOf(r *http.Request) role {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return nobody
	}
	got := sha256.Sum256([]byte(strings.TrimSpace(token)))
	found := nobody
	for each, tokens := range [...][]string{monitor: t.Monitor, reader: t.Read, full: t.Full} {
		for _, token := range tokens {
			want := sha256.Sum256([]byte(token))
			if subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
				found = role(each)
			}
		}
	}
	return found
}

// keyring is the tokens in use, and the streams that they have opened.
type keyring struct {
	tokens atomic.Pointer[Tokens]

	mu      sync.Mutex
	streams map[*http.Request]openedStream
}

type openedStream struct {
	as     role // of its token, which is nobody for a caller on loopback
	cancel context.CancelFunc
}

// SetTokens replaces the tokens, and ends the streams of those that have lost any rights.
func (s *Server) SetTokens(tokens Tokens) {
	k := &s.keyring
	k.mu.Lock()
	defer k.mu.Unlock()
	k.tokens.Store(&tokens)
	for r, stream := range k.streams {
		if !tokens.stillAdmit(r, stream.as) {
			stream.cancel()
		}
	}
}

func (t *Tokens) stillAdmit(r *http.Request, as role) bool {
	if as == nobody {
		return len(t.Full) == 0
	}
	return t.roleOf(r) >= as
}

// watch returns a request whose context ends if the tokens that admitted it are replaced by
// some that would not. The caller must call done.
func (k *keyring) watch(r *http.Request, admittedBy *Tokens) (watched *http.Request, done func()) {
	ctx, cancel := context.WithCancel(r.Context())
	stream := openedStream{as: admittedBy.roleOf(r), cancel: cancel}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.streams[r] = stream
	if now := k.tokens.Load(); now != admittedBy && !now.stillAdmit(r, stream.as) {
		cancel()
	}
	return r.WithContext(ctx), func() {
		cancel()
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.streams, r)
	}
}

type roleKey struct{}

func withRole(r *http.Request, has role) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), roleKey{}, has))
}

func roleOf(r *http.Request) role {
	has, _ := r.Context().Value(roleKey{}).(role)
	return has
}

func beyondRole(has, needs role) problem {
	advice := "a " + has.String() + " token can change nothing; use one from --api-token-file"
	if needs == reader {
		advice = "a monitor token cannot read messages, values or documents; use one from --api-read-token-file"
	}
	return problem{http.StatusForbidden, "forbidden", advice}
}
