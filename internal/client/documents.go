package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster"
)

const (
	// A transfer that has begun is tried again every resumeEvery, until it has made no progress
	// for resumeFor. That outlasts the restart of a node.
	resumeEvery = 250 * time.Millisecond
	resumeFor   = 2 * time.Minute
)

// DocumentPath returns a document's route.
func DocumentPath(hash string) string { return "/v1/documents/" + Escape(hash) }

// DocumentList is the reply of GET /v1/documents.
type DocumentList struct {
	Documents []muster.Document `json:"documents"`
}

// ListDocuments calls GET /v1/documents, and returns its JSON.
func (c *Client) ListDocuments(ctx context.Context) ([]byte, error) {
	return c.getList(ctx, "/v1/documents")
}

// Progress is told how a transfer goes. Either function may be nil.
type Progress struct {
	// Moved gets the bytes so far, and all of them or -1. It may run on another goroutine.
	Moved func(done, total int64)
	// Lost is called when the transfer breaks, before it is tried again.
	Lost func(error)
}

// tally hashes and counts the bytes of a transfer.
type tally struct {
	Progress
	digest      hash.Hash
	done, total int64
}

func (t *tally) Write(data []byte) (int, error) {
	t.digest.Write(data)
	t.done += int64(len(data))
	if t.Moved != nil {
		t.Moved(t.done, t.total)
	}
	return len(data), nil
}

func (t *tally) hash() string { return hex.EncodeToString(t.digest.Sum(nil)) }

// resume calls try until it works, or fails for good. try reports whether it got any further.
func (p Progress) resume(ctx context.Context, try func() (advanced bool, err error)) error {
	var giveUpAt time.Time
	for {
		advanced, err := try()
		if final, ok := errors.AsType[stop](err); ok {
			return final.error
		}
		if advanced {
			giveUpAt = time.Now().Add(resumeFor)
		}
		if !Transient(err) || ctx.Err() != nil || time.Now().After(giveUpAt) {
			return err
		}
		if advanced && p.Lost != nil {
			p.Lost(err)
		}
		select {
		case <-time.After(resumeEvery):
		case <-ctx.Done():
		}
	}
}

// Upload is a document to put. Zero terms are the node's defaults.
type Upload struct {
	// Content is a stream, unless Size is 0 or more. Then it must be an [io.ReaderAt], and is
	// sent again if the node restarts.
	Content io.Reader
	Size    int64

	Copies  int
	KeepFor time.Duration
	For     []string
	Progress
}

// PutDocument calls POST /v1/documents, and returns its JSON.
func (c *Client) PutDocument(ctx context.Context, u Upload) (raw []byte, err error) {
	query := url.Values{"for": u.For}
	if u.Copies != 0 {
		query.Set("copies", strconv.Itoa(u.Copies))
	}
	if u.KeepFor != 0 {
		query.Set("keep-for", seconds(u.KeepFor))
	}
	path := "/v1/documents?" + query.Encode()
	if u.Size < 0 {
		return c.put(ctx, path, u.Content, u)
	}
	isFirst := true
	err = u.resume(ctx, func() (bool, error) {
		raw, err = c.put(ctx, path, io.NewSectionReader(u.Content.(io.ReaderAt), 0, u.Size), u)
		hasBegun := isFirst && !errors.Is(err, ErrNoNode)
		isFirst = false
		return hasBegun, err
	})
	return raw, err
}

func (c *Client) put(ctx context.Context, path string, content io.Reader, u Upload) ([]byte, error) {
	body := &source{from: content, tally: tally{Progress: u.Progress, digest: sha256.New(), total: u.Size}, ended: make(chan struct{})}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url(path), body)
	if err != nil {
		return nil, err
	}
	request.ContentLength = u.Size
	response, err := c.send(request)
	if cause := body.failure(); cause != nil {
		err = stop{fmt.Errorf("nothing was put: %w", cause)}
	}
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	raw, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	document, err := Decode[muster.Document](raw, err)
	if err == nil && (!body.hasEnded() || document.Hash != body.hash()) {
		err = stop{fmt.Errorf("the node stored other bytes than were sent, as %.64q; check any proxy in between", document.Hash)}
	}
	return raw, err
}

// source is the body of a put. The transport reads it on a goroutine of its own.
type source struct {
	from io.Reader
	tally
	err   error
	ended chan struct{} // is closed once err is set
}

func (s *source) Read(buf []byte) (int, error) {
	if s.hasEnded() {
		return 0, s.err
	}
	n, err := s.from.Read(buf)
	_, _ = s.Write(buf[:n])
	if errors.Is(err, io.EOF) && s.done < s.total {
		err = errors.New("the file became shorter while it was read")
	}
	if err == nil && s.done == s.total {
		err = io.EOF
	}
	if err != nil {
		s.err = err
		close(s.ended)
	}
	return n, err
}

func (s *source) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

func (s *source) failure() error {
	if s.hasEnded() && !errors.Is(s.err, io.EOF) {
		return s.err
	}
	return nil
}

// GetDocument writes a document to out. If the node or a holder restarts meanwhile, it goes on
// where it was. It succeeds only if what it has written has the hash.
func (c *Client) GetDocument(ctx context.Context, hash string, out io.Writer, progress Progress) (size int64, err error) {
	got := &tally{Progress: progress, digest: sha256.New()}
	err = progress.resume(ctx, func() (bool, error) {
		before := got.done
		err := c.getRest(ctx, hash, out, got)
		return got.done > before, err
	})
	if err == nil && got.hash() != strings.ToLower(hash) {
		err = fmt.Errorf("the bytes from %s do not have the document's hash; check --api, and any proxy in between", c.Address)
	}
	return got.done, err
}

func (c *Client) getRest(ctx context.Context, hash string, out io.Writer, got *tally) error {
	header := http.Header{"Accept-Encoding": {"identity"}}
	if got.done > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", got.done))
	}
	response, err := c.Open(ctx, http.MethodGet, DocumentPath(hash), header, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if got.done == 0 {
		got.total = response.ContentLength
	} else if response.StatusCode != http.StatusPartialContent {
		return stop{fmt.Errorf("the transfer broke off, and the proxy at %s does not pass Range on; try again", c.Address)}
	}
	_, err = io.CopyBuffer(io.MultiWriter(finalWriter{out}, got), response.Body, make([]byte, 128<<10))
	if _, isFinal := errors.AsType[stop](err); err != nil && !isFinal {
		return fmt.Errorf("the transfer broke off after %d bytes: %w", got.done, err)
	}
	return err
}

// finalWriter marks its errors as ones that trying again would not cure.
type finalWriter struct{ io.Writer }

func (w finalWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	if err != nil {
		return n, stop{err}
	}
	return n, nil
}
