package httpapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/setting"
)

const (
	// uploadPause is how long a document's body may pause. It is often the output of a slow program.
	uploadPause = 2 * time.Minute
	// discardFor is how long the rest of a refused body is read. Many clients look at the reply
	// only when they have sent it all, and would report a broken pipe in place of the reason.
	discardFor = 5 * time.Second
)

func (s *Server) putDocument(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	body := &upload{body: r.Body, control: control}
	document, err := s.storeDocument(r, body)
	if body.isBegun || r.Header.Get("Expect") == "" {
		body.discard()
	}
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err != nil && !errors.Is(err, muster.ErrUnconfirmed) {
		fail(w, err)
		return
	}
	f := failure{classify(err)}
	reply(w, f.status(), struct {
		failure
		muster.Document
	}{f, document})
}

func (s *Server) storeDocument(r *http.Request, body *upload) (none muster.Document, err error) {
	options, err := s.documentOptions(r)
	if err != nil {
		return none, err
	}
	if r.ContentLength > muster.MaxDocumentBytes {
		return none, problem{http.StatusRequestEntityTooLarge, "too-large", fmt.Sprintf("the document is over the limit of %d GiB; split it", muster.MaxDocumentBytes>>30)}
	}
	document, err := s.node.PutDocument(r.Context(), body, options...)
	if body.err != nil && !errors.Is(body.err, io.EOF) {
		return none, problem{http.StatusRequestTimeout, "incomplete-body", "the body did not arrive whole and in time; nothing was stored"}
	}
	return document, err
}

func (s *Server) documentOptions(r *http.Request) (options []muster.DocumentOption, err error) {
	query := r.URL.Query()
	if query.Has("copies") {
		copies, err := strconv.Atoi(query.Get("copies"))
		if err != nil {
			return nil, invalid("copies %.40q: give the number of nodes that are to keep it", query.Get("copies"))
		}
		options = append(options, muster.Copies(copies))
	}
	if query.Has("keep-for") {
		keepFor, err := setting.ParseDuration(query.Get("keep-for"))
		if err != nil {
			return nil, invalid("keep-for %.40q: %v", query.Get("keep-for"), err)
		}
		options = append(options, muster.KeepFor(keepFor))
	}
	for _, list := range query["for"] {
		for member := range strings.SplitSeq(list, ",") {
			id, err := s.recipient(strings.TrimSpace(member))
			if err != nil {
				return nil, err
			}
			options = append(options, muster.For(id))
		}
	}
	return options, nil
}

// recipient is stricter than a look-up, which prefers the live one of two members with a name.
// Any member can take any name, and would then get what is meant for one that is away.
func (s *Server) recipient(nameOrID string) (peer.ID, error) {
	if nameOrID == "" {
		return "", invalid("for is empty; give a member's ID, or leave it out to let every member get the document")
	}
	id, err := s.node.Lookup(nameOrID)
	if err != nil || id.String() == nameOrID {
		return id, err
	}
	isNamesake := func(m muster.Member) bool { return m.Name == nameOrID && m.ID != id }
	if slices.ContainsFunc(s.node.Members(), isNamesake) {
		return "", fmt.Errorf("%w as %.140q; give the ID, which `muster members` shows", muster.ErrAmbiguousName, nameOrID)
	}
	return id, nil
}

// upload is a body that may take any time, as long as it keeps coming.
type upload struct {
	body    io.Reader
	control *http.ResponseController
	isBegun bool
	err     error
}

func (u *upload) Read(buf []byte) (n int, err error) {
	u.isBegun = true
	_ = u.control.SetReadDeadline(time.Now().Add(uploadPause))
	n, u.err = u.body.Read(buf)
	if errors.Is(u.err, io.EOF) {
		// Otherwise net/http would end the request's context while the copies are being made.
		_ = u.control.SetReadDeadline(time.Time{})
	}
	return n, u.err
}

func (u *upload) discard() {
	if u.err == nil {
		_ = u.control.SetReadDeadline(time.Now().Add(discardFor))
		_, _ = io.Copy(io.Discard, u.body) // the reply says what counts
	}
}

func (s *Server) documents(w http.ResponseWriter, r *http.Request) {
	limit, err := limitOf(r)
	if err != nil {
		fail(w, err)
		return
	}
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	list, err := s.node.Documents(ctx)
	if err != nil {
		fail(w, err)
		return
	}
	replyWithList(w, "documents", slices.Values(list), limit)
}

func (s *Server) removeDocument(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	keptBy, err := s.node.RemoveDocument(ctx, r.PathValue("hash"))
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, struct {
		Hash   string    `json:"hash"`
		KeptBy []peer.ID `json:"kept_by"`
	}{strings.ToLower(r.PathValue("hash")), append([]peer.ID{}, keptBy...)})
}
