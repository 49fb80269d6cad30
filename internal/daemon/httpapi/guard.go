package httpapi

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/muster/muster/internal/daemon/dashboard"
)

// admit returns what a request may do, and whether it may go on at all. If not, it answers it.
func (s *Server) admit(w http.ResponseWriter, r *http.Request, tokens *Tokens) (has role, ok bool) {
	has = tokens.roleOf(r)
	page := r.URL.Path == "/" && r.Method == http.MethodGet
	switch {
	case foreignOrigin(r, page):
		advice := "pages from other sites may not use this API"
		if proxySign(r) != "" || r.Header.Get("Sec-Fetch-Site") == "" {
			advice += "; if this is the node's own page behind a proxy, have the proxy pass on the name that the browser used. " +
				"For nginx: proxy_set_header X-Forwarded-Host $http_host;"
		}
		fail(w, problem{http.StatusForbidden, "foreign-origin", advice})
	case r.URL.Path == "/healthz", r.URL.Path == "/readyz", has != nobody:
		return has, true
	case len(tokens.Full) > 0, len(tokens.Read)+len(tokens.Monitor) > 0 && !s.mayDoWithoutToken(r):
		askForToken(w, r, page)
	default:
		return full, s.admitWithoutToken(w, r)
	}
	return nobody, false
}

// mayDoWithoutToken is for a node that has only lesser tokens. One that is wrong, or has been
// withdrawn, must not leave its caller with more rights than it gave.
func (s *Server) mayDoWithoutToken(r *http.Request) bool {
	isLocal := isLoopback(r.RemoteAddr) && (proxySign(r) == "" || s.TrustProxy)
	return isLocal && !strings.HasPrefix(strings.ToLower(r.Header.Get("Authorization")), "bearer")
}

func askForToken(w http.ResponseWriter, r *http.Request, page bool) {
	w.Header().Set("WWW-Authenticate", "Bearer")
	if page && strings.Contains(r.Header.Get("Accept"), "text/html") {
		// A browser cannot send the token yet. The page holds no data, and asks for it.
		dashboard.Write(w, http.StatusUnauthorized)
		return
	}
	advice := "send the node's API token as Authorization: Bearer TOKEN, or give --api-token-file"
	if strings.HasPrefix(r.Header.Get("Authorization"), "Bearer ") {
		advice = "that token is wrong; use one from the node's own --api-token-file"
	}
	fail(w, problem{http.StatusUnauthorized, "unauthorized", advice})
}

// admitWithoutToken is admit for a node that has no token with full rights, and so gives
// those only to its own host.
func (s *Server) admitWithoutToken(w http.ResponseWriter, r *http.Request) bool {
	sign := proxySign(r)
	switch {
	case !isLoopback(r.RemoteAddr):
		w.Header().Set("WWW-Authenticate", "Bearer")
		fail(w, problem{http.StatusUnauthorized, "unauthorized", "callers beyond loopback need a token; start the node with --api-token-file"})
	case sign != "" && !s.TrustProxy:
		// The connection comes from loopback, but the proxy's own caller may be anywhere.
		w.Header().Set("WWW-Authenticate", "Bearer")
		fail(w, problem{http.StatusUnauthorized, "unauthorized", "this request seems to have come through a proxy (" + sign + "), so it needs a token; " +
			"start the node with --api-token-file, or with --api-trust-proxy if the proxy itself checks who calls"})
	case !isLoopback(r.Host):
		// A page whose name was pointed at 127.0.0.1 would pass for our own. Such a page
		// can add a proxy's headers too, so this holds even when proxies are trusted.
		advice := "with no token, call the API as localhost or 127.0.0.1"
		if s.TrustProxy {
			advice += ". For nginx: proxy_set_header Host localhost; proxy_set_header X-Forwarded-Host $http_host;"
		}
		fail(w, problem{http.StatusForbidden, "foreign-host", advice})
	default:
		return true
	}
	return false
}

// proxyHeaders are those that proxies add to a request, and other callers do not.
var proxyHeaders = []string{"Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP"}

// proxySign says what shows that a proxy forwarded the request, or returns "".
func proxySign(r *http.Request) string {
	for _, name := range proxyHeaders {
		if len(r.Header.Values(name)) > 0 {
			return "it has the header " + name
		}
	}
	// With its defaults, nginx adds none of those, and even sets Host to our own address.
	// What gives it away is HTTP/1.0 together with "Connection: close". Neither is enough
	// alone: ab and `curl --http1.0` send the first, and Python's urllib the second.
	if !r.ProtoAtLeast(1, 1) && strings.EqualFold(r.Header.Get("Connection"), "close") {
		return "it is HTTP/1.0 with Connection: close, as nginx sends"
	}
	return ""
}

// foreignOrigin reports whether a page of another site made the request.
func foreignOrigin(r *http.Request, page bool) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	if site == "same-origin" {
		// The browser knows the page's real address, whatever a proxy has done to Host,
		// and no script can set this header. It is sent only over TLS and to loopback.
		return false
	}
	origin := r.Header.Get("Origin")
	if origin != "" {
		return !isOwnOrigin(r, origin)
	}
	// An image or a form sends no Origin with a GET. A link to the page is fine.
	otherSite := site == "cross-site" || site == "same-site"
	linkToPage := page && r.Header.Get("Sec-Fetch-Dest") == "document"
	return otherSite && !linkToPage
}

// isOwnOrigin reports whether origin names the host that the browser asked for.
func isOwnOrigin(r *http.Request, origin string) bool {
	u, err := url.Parse(origin)
	if err != nil || u.Host == "" {
		return false
	}
	// A foreign page cannot add X-Forwarded-Host: its browser would first ask for our
	// consent, which is never given. In a chain of proxies, the first name is the browser's.
	forwardedHost, _, _ := strings.Cut(r.Header.Get("X-Forwarded-Host"), ",")
	return strings.EqualFold(u.Host, r.Host) || strings.EqualFold(u.Host, strings.TrimSpace(forwardedHost))
}

func isLoopback(hostport string) bool {
	host, _, err := net.SplitHostPort(hostport)
	if err != nil {
		host = strings.Trim(hostport, "[]")
	}
	ip, _ := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || ip.Unmap().IsLoopback()
}
