package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/muster/muster/internal/daemon/dashboard"
)

// admit reports whether a request may go on, and otherwise answers it.
func (s *Server) admit(w http.ResponseWriter, r *http.Request) bool {
	page := r.URL.Path == "/" && r.Method == http.MethodGet
	switch {
	case foreignOrigin(r, page):
		fail(w, problem{http.StatusForbidden, "foreign-origin", "pages from other sites may not use this API"})
	case r.URL.Path == "/healthz", r.URL.Path == "/readyz", s.hasToken(r):
		return true
	case len(s.tokens) > 0:
		w.Header().Set("WWW-Authenticate", "Bearer")
		if page && strings.Contains(r.Header.Get("Accept"), "text/html") {
			// A browser cannot send the token yet. The page holds no data, and asks for it.
			dashboard.Write(w, http.StatusUnauthorized)
			break
		}
		advice := "send the node's API token as Authorization: Bearer TOKEN, or give --api-token-file"
		if strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ") {
			advice = "that token is wrong; use one from the node's own --api-token-file"
		}
		fail(w, problem{http.StatusUnauthorized, "unauthorized", advice})
	case !isLoopback(r.RemoteAddr):
		w.Header().Set("WWW-Authenticate", "Bearer")
		fail(w, problem{http.StatusUnauthorized, "unauthorized", "callers beyond loopback need a token; start the node with --api-token-file"})
	case !isLoopback(r.Host):
		// A page whose name was pointed at 127.0.0.1 would pass for our own.
		fail(w, problem{http.StatusForbidden, "foreign-host", "with no token, call the API as localhost or 127.0.0.1"})
	default:
		return true
	}
	return false
}

func foreignOrigin(r *http.Request, page bool) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		u, err := url.Parse(origin)
		return err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host)
	}
	// An image or a form sends no Origin with a GET. A link to the page is fine.
	site := r.Header.Get("Sec-Fetch-Site")
	return (site == "cross-site" || site == "same-site") && (!page || r.Header.Get("Sec-Fetch-Dest") != "document")
}

func (s *Server) hasToken(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, match := sha256.Sum256([]byte(strings.TrimSpace(token))), 0
	for _, each := range s.tokens {
		want := sha256.Sum256([]byte(each))
		match |= subtle.ConstantTimeCompare(got[:], want[:])
	}
	return match == 1 && strings.EqualFold(scheme, "Bearer")
}

func isLoopback(hostport string) bool {
	host, _, err := net.SplitHostPort(hostport)
	if err != nil {
		host = strings.Trim(hostport, "[]")
	}
	ip, _ := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || ip.Unmap().IsLoopback()
}
