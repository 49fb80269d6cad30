package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
)

// MemberList is the reply of GET /v1/members.
type MemberList struct {
	Members []muster.Member `json:"members"`
}

// Members calls GET /v1/members.
func (c *Client) Members(ctx context.Context) ([]muster.Member, error) {
	list, err := Decode[MemberList](c.Get(ctx, "/v1/members"))
	return list.Members, err
}

// ServiceCall is what to ask of which members.
type ServiceCall struct {
	Service string
	Body    []byte
	Tags    []string // each KEY=VALUE
	Timeout time.Duration
}

func (call ServiceCall) path(all string) string {
	query := url.Values{"all": {all}, "tag": call.Tags, "timeout": {call.Timeout.String()}}
	return "/v1/services/" + Escape(call.Service) + "?" + query.Encode()
}

// Reply is one member's answer to a call.
type Reply struct {
	ID    peer.ID `json:"id"`
	Name  string  `json:"name,omitempty"`
	Data  []byte  `json:"data"`
	Error string  `json:"error,omitempty"`
}

// ReplyList is the reply of a call to all.
type ReplyList struct {
	Replies []Reply `json:"replies"`
}

// CallAny calls POST /v1/services/{service}.
func (c *Client) CallAny(ctx context.Context, call ServiceCall) (reply Reply, err error) {
	response, err := c.Open(ctx, http.MethodPost, call.path("false"), nil, call.Body)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	reply.ID, err = peer.Decode(response.Header.Get("Muster-From"))
	if err != nil {
		return reply, errNotMuster
	}
	reply.Data, err = io.ReadAll(io.LimitReader(response.Body, maxReply))
	return reply, err
}

// CallAll is CallAny with all=true. It returns the JSON of a ReplyList.
func (c *Client) CallAll(ctx context.Context, call ServiceCall) ([]byte, error) {
	return c.Call(ctx, http.MethodPost, call.path("true"), nil, call.Body)
}
