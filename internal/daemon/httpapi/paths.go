package httpapi

import (
	"net/http"
	"path"
	"strings"
)

// A proxy may serve the API under a path prefix, of which the node knows nothing.
// ServeMux redirects to absolute paths, which would leave that prefix. So the paths
// that it would redirect are dealt with here, before it sees them.

// dropDoubledSlash turns //v1/status into /v1/status. nginx makes such paths when its
// location is "/muster" and its proxy_pass ends in a slash. A redirect could not mend
// that, since the caller's own URL was right.
func dropDoubledSlash(r *http.Request) *http.Request {
	if !strings.HasPrefix(r.URL.EscapedPath(), "//") {
		return r
	}
	r = r.Clone(r.Context())
	r.URL.Path = r.URL.Path[1:]
	r.URL.RawPath = strings.TrimPrefix(r.URL.RawPath, "/")
	return r
}

// cleanPath removes empty and dot segments, and keeps a final slash, as ServeMux does.
func cleanPath(escaped string) string {
	clean := path.Clean("/" + escaped)
	if strings.HasSuffix(escaped, "/") && clean != "/" {
		clean += "/"
	}
	return clean
}

func redirectToFinalSlash(w http.ResponseWriter, r *http.Request) {
	redirect(w, r, r.URL.EscapedPath()+"/")
}

// redirect sends the caller to an escaped path of the API, by a relative URL.
// http.Redirect would make it absolute again.
func redirect(w http.ResponseWriter, r *http.Request, target string) {
	location := wayToRoot(r.URL.EscapedPath()) + strings.TrimPrefix(target, "/")
	if r.URL.RawQuery != "" {
		location += "?" + r.URL.RawQuery
	}
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusTemporaryRedirect)
}

// wayToRoot returns the relative URL that leads from a path to the API's root, such as
// ./../ from /v1/status. The first dot keeps what follows from being read as a scheme.
func wayToRoot(from string) string {
	segments := strings.Split(strings.TrimPrefix(from, "/"), "/")
	folders := segments[:len(segments)-1]
	depth := 0
	for _, folder := range folders {
		switch folder {
		case ".":
		case "..":
			depth = max(depth-1, 0)
		default:
			depth++
		}
	}
	return "./" + strings.Repeat("../", depth)
}
