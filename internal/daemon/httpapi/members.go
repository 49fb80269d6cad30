package httpapi

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
)

// maxTagBody is above the library's limit on a tag's value, whose error says more.
const maxTagBody = 16 << 10

func (s *Server) members(w http.ResponseWriter, r *http.Request) {
	filters, err := tagFilters(r)
	if err != nil {
		fail(w, err)
		return
	}
	for _, service := range r.URL.Query()["service"] {
		filters = append(filters, muster.WithService(service))
	}
	reply(w, http.StatusOK, struct {
		Members []muster.Member `json:"members"`
	}{s.node.Members(filters...)})
}

func tagFilters(r *http.Request) (filters []muster.Filter, err error) {
	for _, tag := range r.URL.Query()["tag"] {
		key, value, isPair := strings.Cut(tag, "=")
		if !isPair || key == "" {
			return nil, invalid("tag %.140q: write KEY=VALUE, such as role=api", tag)
		}
		filters = append(filters, muster.WithTag(key, value))
	}
	return filters, nil
}

// switchOf reads a parameter that is true or false. Its name alone is true.
func switchOf(r *http.Request, name string) (bool, error) {
	query := r.URL.Query()
	if !query.Has(name) {
		return false, nil
	}
	on, err := strconv.ParseBool(cmp.Or(query.Get(name), "true"))
	if err != nil {
		return false, invalid("%s %.40q: give true or false", name, query.Get(name))
	}
	return on, nil
}

func (s *Server) removeMember(w http.ResponseWriter, r *http.Request) {
	s.remove(w, r.PathValue("member"), s.node.RemoveMember)
}

func (s *Server) setTag(w http.ResponseWriter, r *http.Request) {
	body, release, err := s.readBody(w, r, maxTagBody)
	if err == nil {
		defer release()
		// A value is one line, and echo ends that with a newline.
		err = s.node.SetTag(r.PathValue("key"), strings.TrimRight(string(body), "\r\n"))
	}
	replyWithKey(w, r, err)
}

func (s *Server) deleteTag(w http.ResponseWriter, r *http.Request) {
	replyWithKey(w, r, s.node.DeleteTag(r.PathValue("key")))
}

func replyWithKey(w http.ResponseWriter, r *http.Request, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, struct {
		Key string `json:"key"`
	}{r.PathValue("key")})
}

func (s *Server) topics(w http.ResponseWriter, _ *http.Request) {
	reply(w, http.StatusOK, struct {
		Topics []muster.Topic `json:"topics"`
	}{s.node.Topics()})
}

func (s *Server) call(w http.ResponseWriter, r *http.Request) {
	filters, filterErr := tagFilters(r)
	all, allErr := switchOf(r, "all")
	if err := cmp.Or(filterErr, allErr); err != nil {
		fail(w, err)
		return
	}
	body, release, err := s.readBody(w, r, s.maxBody)
	if err != nil {
		fail(w, err)
		return
	}
	defer release()
	ctx, cancel, err := withTimeout(w, r, r.URL.Query().Get("timeout"))
	if err != nil {
		fail(w, err)
		return
	}
	defer cancel()

	if all {
		replies, err := s.node.CallAll(ctx, r.PathValue("service"), body, filters...)
		replyWithAll(w, replies, err)
		return
	}
	answer, err := s.node.CallAny(ctx, r.PathValue("service"), body, filters...)
	if answer.From != "" {
		w.Header().Set("Muster-From", answer.From.String())
	}
	replyWithBytes(w, answer.Data, err)
}

// memberReply has either data or an error.
type memberReply struct {
	ID    peer.ID `json:"id"`
	Name  string  `json:"name"`
	Data  []byte  `json:"data,omitzero"`
	Error string  `json:"error,omitempty"`
	Code  string  `json:"code,omitempty"`
}

func replyWithAll(w http.ResponseWriter, replies []muster.Reply, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	list := make([]memberReply, len(replies))
	for i, each := range replies {
		list[i] = memberReply{ID: each.From, Name: each.Name}
		switch p := classify(each.Err); {
		case p != nil:
			list[i].Error, list[i].Code = p.Message, p.Code
		case each.Data == nil:
			list[i].Data = []byte{}
		default:
			list[i].Data = each.Data
		}
	}
	reply(w, http.StatusOK, struct {
		Replies []memberReply `json:"replies"`
	}{list})
}
