package httpapi

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/text"
)

func (s *Server) health(w http.ResponseWriter, _ *http.Request) { sayOK(w) }

func (s *Server) ready(w http.ResponseWriter, _ *http.Request) {
	if !s.node.Ready() {
		fail(w, problem{http.StatusServiceUnavailable, "not-ready", "the node is not ready: " + s.node.Status().NotReady})
		return
	}
	sayOK(w)
}

func sayOK(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = io.WriteString(w, "ok\n")
}

func (s *Server) describe(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(openAPI)
}

func (s *Server) status(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, s.node.Status())
}

func (s *Server) peers(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, struct {
		Peers []muster.Peer `json:"peers"`
	}{s.node.Peers()})
}

func (s *Server) forget(w http.ResponseWriter, r *http.Request) {
	s.remove(w, r.PathValue("peer"), s.node.Forget)
}

func (s *Server) remove(w http.ResponseWriter, nameOrID string, remove func(peer.ID) error) {
	id, err := s.onlyNodeCalled(nameOrID)
	if err == nil {
		err = remove(id)
	}
	replyWithID(w, id, err)
}

func replyWithID(w http.ResponseWriter, id peer.ID, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, struct {
		ID peer.ID `json:"id"`
	}{id})
}

// onlyNodeCalled is Lookup with no preference for a live node. Of an old node and
// its replacement, whoever says "forget" hardly means the live one.
func (s *Server) onlyNodeCalled(nameOrID string) (peer.ID, error) {
	id, err := s.node.Lookup(nameOrID)
	if err == nil && id.String() == nameOrID {
		return id, nil
	}
	states := map[peer.ID]string{}
	for _, m := range s.node.Members() {
		if m.Name == nameOrID {
			states[m.ID] = m.State
		}
	}
	for _, p := range s.node.Peers() {
		if p.Name == nameOrID {
			states[p.ID] = p.State
		}
	}
	if s.node.Status().Name == nameOrID {
		states[s.node.ID()] = "this node"
	}
	var namesakes []string
	for _, id := range slices.Sorted(maps.Keys(states)) {
		namesakes = append(namesakes, fmt.Sprintf("%s (%s)", id, states[id]))
	}
	if len(namesakes) > 1 {
		return "", fmt.Errorf("%w: %q is %s; give an ID", muster.ErrAmbiguousName, nameOrID, strings.Join(namesakes, " and "))
	}
	return id, err
}

const maxConnectBody = 1 << 20

func (s *Server) connect(w http.ResponseWriter, r *http.Request) {
	target, timeout, err := s.readTarget(w, r)
	if err != nil {
		fail(w, err)
		return
	}
	ctx, cancel, err := withTimeout(w, r, timeout)
	if err != nil {
		fail(w, err)
		return
	}
	defer cancel()
	outcome, err := s.node.Connect(ctx, target)
	f := failure{classify(err)}
	reply(w, f.status(), struct {
		failure
		muster.Outcome
	}{f, outcome})
}

func (s *Server) readTarget(w http.ResponseWriter, r *http.Request) (target muster.Target, timeout string, err error) {
	body, release, err := s.readBody(w, r, maxConnectBody)
	if err != nil {
		return target, "", err
	}
	defer release()
	var in struct {
		IDs       []string `json:"ids"`
		Addresses []string `json:"addresses"`
		Need      int      `json:"need"`
		Timeout   string   `json:"timeout"`

		// To ignore these would report that any member was the one wanted.
		ID      json.RawMessage `json:"id"`
		Address json.RawMessage `json:"address"`
	}
	if err := json.Unmarshal(body, &in); err != nil {
		return target, "", invalid(`the body must be JSON like {"ids": […], "addresses": […], "need": 1, "timeout": "10s"}: %v`, err)
	}
	if in.ID != nil || in.Address != nil {
		return target, "", invalid("there is no field id or address; write ids and addresses")
	}
	target = muster.Target{Addresses: in.Addresses, Need: in.Need}
	for _, given := range in.IDs {
		id, err := peer.Decode(given)
		if err != nil {
			return target, "", invalid("%.80q is not a node ID; `muster id` on that node prints it", text.Redact(given))
		}
		target.IDs = append(target.IDs, id)
	}
	return target, in.Timeout, nil
}

func (s *Server) request(w http.ResponseWriter, r *http.Request) {
	answer, err := s.ask(w, r)
	replyWithBytes(w, answer, err)
}

func replyWithBytes(w http.ResponseWriter, answer []byte, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	// A peer chose these bytes, so a browser must never take them for a page.
	w.Header().Set("Content-Type", "application/octet-stream")
	// Behind a proxy that speaks HTTP/1.0, only the length tells a whole answer from one that was cut off.
	w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
	_, _ = w.Write(answer)
}

func (s *Server) ask(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	to, err := s.node.Lookup(r.PathValue("peer"))
	if err != nil {
		return nil, err
	}
	body, release, err := s.readBody(w, r, s.maxBody)
	if err != nil {
		return nil, err
	}
	defer release()
	ctx, cancel, err := withTimeout(w, r, r.URL.Query().Get("timeout"))
	if err != nil {
		return nil, err
	}
	defer cancel()
	return s.node.Request(ctx, to, r.PathValue("service"), body)
}
