package httpapi

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/muster/muster"
)

func (s *Server) getDocument(w http.ResponseWriter, r *http.Request) {
	document, err := s.node.OpenDocument(r.Context(), r.PathValue("hash"))
	if err != nil {
		failDownload(w, err)
		return
	}
	defer document.Close()
	// Each of many small ranges would cost a chunk. A server may answer with the whole instead.
	if strings.Count(r.Header.Get("Range"), ",") >= maxRanges {
		r.Header.Del("Range")
	}

	content := &watchedContent{ReadSeeker: document}
	out := &download{w: w, control: http.NewResponseController(w), header: http.Header{}}
	// The bytes are another member's, so a browser must never take them for a page of this origin.
	out.header.Set("Content-Type", "application/octet-stream")
	out.header.Set("Content-Disposition", "attachment")
	out.header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
	out.header.Set("ETag", `"`+document.Hash+`"`)
	out.header.Set("Muster-From", document.From.String())
	out.header.Set("Muster-Expires", document.Expires.Format(time.RFC3339Nano))
	out.header.Set("X-Accel-Buffering", "no")
	http.ServeContent(out, r, "", time.Time{}, content)

	failure := content.err.Load()
	switch {
	case out.status == http.StatusRequestedRangeNotSatisfiable:
		w.Header().Set("Content-Range", fmt.Sprintf("bytes */%d", document.Size))
		fail(w, problem{out.status, "range", fmt.Sprintf("the range is malformed, or is not within the document's %d bytes", document.Size)})
	case failure == nil:
		out.begin()
	case !out.isBegun:
		failDownload(w, *failure)
	default:
		// It is too late for a status. The client sees fewer bytes than Content-Length, and can resume.
		panic(http.ErrAbortHandler)
	}
}

const maxRanges = 16

func failDownload(w http.ResponseWriter, err error) {
	if errors.Is(err, muster.ErrUnreachable) {
		err = problem{http.StatusServiceUnavailable, "holders-unreachable", err.Error()}
	}
	fail(w, err)
}

// watchedContent keeps the error of a read, which http.ServeContent drops.
type watchedContent struct {
	io.ReadSeeker
	err atomic.Pointer[error] // several ranges are read by a goroutine of their own
}

func (c *watchedContent) Read(buf []byte) (int, error) {
	n, err := c.ReadSeeker.Read(buf)
	if err != nil && !errors.Is(err, io.EOF) {
		c.err.Store(&err)
	}
	return n, err
}

// download holds the status back until there is a first byte, so that a document whose holders
// turn out to be gone gets an error, and not a 200 that breaks off.
type download struct {
	w       http.ResponseWriter
	control *http.ResponseController
	header  http.Header
	status  int
	isBegun bool
}

func (d *download) Header() http.Header    { return d.header }
func (d *download) WriteHeader(status int) { d.status = status }

func (d *download) Write(data []byte) (int, error) {
	if d.status == http.StatusRequestedRangeNotSatisfiable {
		return len(data), nil // the API's errors are JSON
	}
	d.begin()
	_ = d.control.SetWriteDeadline(time.Now().Add(writeTimeout))
	return d.w.Write(data)
}

func (d *download) begin() {
	if !d.isBegun {
		d.isBegun = true
		maps.Copy(d.w.Header(), d.header)
		d.w.WriteHeader(d.status)
	}
}
