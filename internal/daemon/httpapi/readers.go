package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/muster/muster"
)

func (s *Server) readers(w http.ResponseWriter, r *http.Request) {
	limit, err := limitOf(r)
	if err != nil {
		fail(w, err)
		return
	}
	replyWithList(w, "readers", slices.Values(s.node.Readers()), limit)
}

func (s *Server) commitReader(w http.ResponseWriter, r *http.Request) {
	replyWithName(w, r, s.storePlace(w, r))
}

func (s *Server) storePlace(w http.ResponseWriter, r *http.Request) error {
	body, release, err := s.readBody(w, r, smallBody)
	if err != nil {
		return err
	}
	defer release()
	// Other fields are let be, so that an item of the list will do as it is.
	// But a cursor that is missing or misspelt must not count as an empty one, and rewind the reader.
	var place struct {
		Topic  string  `json:"topic"`
		Cursor *string `json:"cursor"`
	}
	if json.Unmarshal(body, &place) != nil || place.Topic == "" || place.Cursor == nil {
		return invalid(`the body must be JSON such as {"topic": "orders", "cursor": "…"}, with the two of the last message that was handled`)
	}
	var cursor muster.Cursor
	if err := cursor.UnmarshalText([]byte(*place.Cursor)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	return s.node.CommitReader(ctx, r.PathValue("name"), place.Topic, cursor)
}

func (s *Server) removeReader(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), valueTimeout)
	defer cancel()
	replyWithName(w, r, s.node.RemoveReader(ctx, r.PathValue("name")))
}

func replyWithName(w http.ResponseWriter, r *http.Request, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, struct {
		Name string `json:"name"`
	}{r.PathValue("name")})
}
