// Package dashboard is the page that a node serves at /. It is one document that
// loads nothing else, and gets all its data from the HTTP API. It imports nothing
// else of Muster's.
package dashboard

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed picture.js
	picture string
	//go:embed page.js
	behaviour string
	//go:embed directory.js
	directory string
	//go:embed control.js
	control string
	//go:embed documents.js
	documents string
	//go:embed readers.js
	readers string
)

// assemble returns the page, and a policy under which only its own script runs.
var assemble = sync.OnceValues(func() (page, policy string) {
	hash := func(s string) string {
		sum := sha256.Sum256([]byte(s))
		return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	script := picture + behaviour + directory + control + documents + readers
	page = strings.NewReplacer("/*style*/", style, "/*script*/", script).Replace(markup)
	return page, "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
		"style-src " + hash(style) + "; script-src " + hash(script)
})

// Write sends the page.
func Write(w http.ResponseWriter, status int) {
	page, policy := assemble()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Referrer-Policy", "no-referrer")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, page)
}
