package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
)

const maxOrderBody = 16 << 10

func (s *Server) bans(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, struct {
		Bans []muster.Ban `json:"bans"`
	}{s.node.Bans()})
}

func (s *Server) ban(w http.ResponseWriter, r *http.Request) {
	s.decide(w, r, s.node.Ban)
}

func (s *Server) unban(w http.ResponseWriter, r *http.Request) {
	s.decide(w, r, s.node.Unban)
}

func (s *Server) decide(w http.ResponseWriter, r *http.Request, act func(context.Context, peer.ID, ...muster.BanOption) error) {
	options, err := s.readBanOptions(w, r)
	if err != nil {
		fail(w, err)
		return
	}
	ctx, cancel, err := withTimeout(w, r, "")
	if err != nil {
		fail(w, err)
		return
	}
	defer cancel()
	id, err := s.subjectOf(r.PathValue("peer"), r.Method == http.MethodDelete)
	if err == nil {
		err = act(ctx, id, options...)
	}
	replyWithID(w, id, err)
}

func (s *Server) readBanOptions(w http.ResponseWriter, r *http.Request) (options []muster.BanOption, err error) {
	purge, purgeErr := switchOf(r, "purge")
	body, release, err := s.readBody(w, r, maxOrderBody)
	if err != nil {
		return nil, err
	}
	defer release()
	var in struct {
		Order string `json:"order"`
		Purge bool   `json:"purge"`
	}
	if len(bytes.TrimSpace(body)) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		// The decoder's own words could quote a key that was sent here by mistake.
		if decoder.Decode(&in) != nil {
			return nil, invalid(`the body must be empty, or JSON like {"order": "muster-order-1-…"}; the authority's key itself never goes to a node`)
		}
	}
	if purge || in.Purge {
		options = append(options, muster.Purge())
	}
	return append(options, muster.Signed(in.Order)), purgeErr
}

// subjectOf finds whom a ban or an unban is about. An ID need not be known here, since it may
// be an invite's. A name is a member's for a ban, and a banned node's for an unban.
func (s *Server) subjectOf(nameOrID string, unban bool) (peer.ID, error) {
	if id, err := peer.Decode(nameOrID); err == nil {
		return id, nil
	}
	var banned []peer.ID
	for _, ban := range s.node.Bans() {
		if ban.Name == nameOrID {
			banned = append(banned, ban.ID)
		}
	}
	member, err := s.onlyNodeCalled(nameOrID)
	switch {
	case !unban && !errors.Is(err, muster.ErrUnknownPeer), len(banned) == 0:
		return member, err
	case len(banned) > 1:
		return "", problem{http.StatusConflict, "ambiguous-name", "several banned nodes have that name; give an ID, as `muster bans` shows them"}
	}
	return banned[0], nil
}

// subject tells a signer what to put in an order.
func (s *Server) subject(w http.ResponseWriter, r *http.Request) {
	unban, switchErr := switchOf(r, "unban")
	id, err := s.subjectOf(r.PathValue("peer"), unban)
	if err := cmp.Or(switchErr, err); err != nil {
		fail(w, err)
		return
	}
	found := struct {
		Cluster string  `json:"cluster"`
		ID      peer.ID `json:"id"`
		Name    string  `json:"name"`
		Invite  peer.ID `json:"invite,omitempty"`
		Banned  bool    `json:"banned"`
	}{Cluster: s.node.Status().Cluster, ID: id}
	for _, entry := range s.node.Audit() {
		if entry.Peer == id {
			found.Name, found.Invite = cmp.Or(entry.Name, found.Name), cmp.Or(entry.Invite, found.Invite)
		}
	}
	for _, m := range s.node.Members() {
		if m.ID == id {
			found.Name, found.Invite = m.Name, m.Invite
		}
	}
	for _, ban := range s.node.Bans() {
		found.Banned = found.Banned || ban.ID == id || ban.Invite == id
	}
	reply(w, http.StatusOK, found)
}

func (s *Server) audit(w http.ResponseWriter, r *http.Request) {
	entries := s.node.Audit()
	if given := r.URL.Query().Get("limit"); given != "" {
		limit, err := strconv.Atoi(given)
		if err != nil || limit < 1 {
			fail(w, invalid("limit %.40q: give how many of the newest entries to return", given))
			return
		}
		entries = entries[max(len(entries)-limit, 0):]
	}
	reply(w, http.StatusOK, struct {
		Entries []muster.AuditEntry `json:"entries"`
	}{entries})
}

func (s *Server) reload(w http.ResponseWriter, _ *http.Request) {
	if s.Reload == nil {
		fail(w, problem{http.StatusNotFound, "not-found", "this node has no files to read again"})
		return
	}
	result, err := s.Reload()
	switch {
	case errors.Is(err, muster.ErrClosed), errors.Is(err, muster.ErrStorage):
		fail(w, err)
	case err != nil:
		fail(w, invalid("nothing was changed: %v", err))
	default:
		reply(w, http.StatusOK, result)
	}
}
