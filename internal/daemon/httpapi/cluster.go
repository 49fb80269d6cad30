package httpapi

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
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
	id, err := s.node.Lookup(r.PathValue("peer"))
	if err == nil {
		err = s.node.Forget(id)
	}
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, struct {
		ID peer.ID `json:"id"`
	}{id})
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
	for _, text := range in.IDs {
		id, err := peer.Decode(text)
		if err != nil {
			return target, "", invalid("%.80q is not a node ID; `muster id` on that node prints it", text)
		}
		target.IDs = append(target.IDs, id)
	}
	return target, in.Timeout, nil
}

func (s *Server) request(w http.ResponseWriter, r *http.Request) {
	answer, err := s.ask(w, r)
	if err != nil {
		fail(w, err)
		return
	}
	// A peer chose these bytes, so a browser must never take them for a page.
	w.Header().Set("Content-Type", "application/octet-stream")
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
