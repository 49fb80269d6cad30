package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/muster/muster"
)

// problem is an error as the API reports it.
type problem struct {
	Status  int    `json:"-"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (p problem) Error() string { return p.Message }

func invalid(format string, args ...any) problem {
	return problem{http.StatusBadRequest, "invalid", fmt.Sprintf(format, args...)}
}

// kinds gives each of the library's errors a status and a code. The first that
// matches counts.
var kinds = []struct {
	err    error
	status int
	code   string
}{
	{muster.ErrInvalid, http.StatusBadRequest, "invalid"},
	{muster.ErrForbidden, http.StatusForbidden, "forbidden"},
	{muster.ErrQuota, http.StatusTooManyRequests, "quota"},
	{muster.ErrNotFollowed, http.StatusNotFound, "not-followed"},
	{muster.ErrCursor, http.StatusConflict, "cursor"},
	{muster.ErrTooLarge, http.StatusRequestEntityTooLarge, "too-large"},
	{muster.ErrTooManyTopics, http.StatusConflict, "too-many-topics"},
	{muster.ErrRejected, http.StatusUnprocessableEntity, "rejected"},
	{muster.ErrStorage, http.StatusInsufficientStorage, "storage"},
	{muster.ErrClosed, http.StatusServiceUnavailable, "draining"},
	{muster.ErrUnconfirmed, http.StatusGatewayTimeout, "unconfirmed"},
	{muster.ErrUnfollowed, http.StatusConflict, "unfollowed"},
	{muster.ErrNoReader, http.StatusNotFound, "no-reader"},
	{muster.ErrReaderTaken, http.StatusConflict, "reader-taken"},
	{muster.ErrTooManyReaders, http.StatusConflict, "too-many-readers"},
	{muster.ErrUnknownPeer, http.StatusNotFound, "unknown-peer"},
	{muster.ErrAmbiguousName, http.StatusConflict, "ambiguous-name"},
	{muster.ErrUnknownService, http.StatusNotFound, "unknown-service"},
	{muster.ErrUnreachable, http.StatusBadGateway, "unreachable"},
	{muster.ErrServiceFailed, http.StatusBadGateway, "service-failed"},
	{muster.ErrBusy, http.StatusServiceUnavailable, "busy"},
	{muster.ErrMemberAlive, http.StatusConflict, "member-alive"},
	{muster.ErrNoValue, http.StatusNotFound, "no-value"},
	{muster.ErrNoDocument, http.StatusNotFound, "no-document"},
	{muster.ErrTooManyValues, http.StatusConflict, "too-many-values"},
	{muster.ErrNotReady, http.StatusServiceUnavailable, "not-ready"},
	{context.DeadlineExceeded, http.StatusGatewayTimeout, "timeout"},
	// If its client is still there to read this, the request was ended from this side.
	{context.Canceled, http.StatusServiceUnavailable, "draining"},
}

func classify(err error) *problem {
	if err == nil {
		return nil
	}
	if p, ok := errors.AsType[problem](err); ok {
		return &p
	}
	for _, k := range kinds {
		if errors.Is(err, k.err) {
			return &problem{k.status, k.code, err.Error()}
		}
	}
	return &problem{http.StatusInternalServerError, "internal", err.Error()}
}

// failure is embedded in a reply that says more beside an error.
type failure struct {
	Error *problem `json:"error,omitempty"`
}

func (f failure) status() int {
	if f.Error == nil {
		return http.StatusOK
	}
	return f.Error.Status
}

func fail(w http.ResponseWriter, err error) {
	f := failure{classify(err)}
	reply(w, f.status(), f)
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	var text bytes.Buffer
	_ = json.NewEncoder(&text).Encode(body) // no type of this API can fail it
	w.Header().Set("Content-Type", "application/json")
	// With a length, the client has the whole reply even while the handler reads on in the request.
	w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
	w.WriteHeader(status)
	_, _ = w.Write(text.Bytes()) // only a client that has gone can fail it
}
