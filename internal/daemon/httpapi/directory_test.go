package httpapi

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	. "github.com/muster/muster/internal/testkit"
)

func TestMembersTagsAndCalls(t *testing.T) {
	a := serve(t)
	b := serveNode(t, startNode(t, "b", a.node.Addresses()...))
	a.node.Handle("price", func(context.Context, peer.ID, []byte) ([]byte, error) { return nil, errors.New("no") })
	b.node.Handle("price", func(context.Context, peer.ID, []byte) ([]byte, error) { return nil, nil })
	b.answers(200, "PUT /v1/tags/app/role", "a=b\n")
	Eventually(t, func() error {
		list := a.answers(200, "GET /v1/members?tag=app/role=a=b&service=price", "")
		return Expect(strings.Contains(list, `"name":"b"`) && !strings.Contains(list, `"name":"a"`), "%s", list)
	})
	Contains(t, a.answers(400, "GET /v1/members?tag=role", ""), "KEY=VALUE")

	response, err := a.client.RoundTrip(a.request("POST /v1/services/price?tag=app/role=a=b", ""))
	Check(t, err)
	defer response.Body.Close()
	Equal(t, response.Header.Get("Muster-From"), ID("b").String())
	Contains(t, a.answers(200, "POST /v1/services/price?all=true", ""), `"name":"a","error":"the service failed: no"`, `"name":"b","data":""`)
	Contains(t, a.answers(404, "POST /v1/services/cost", ""), "unknown-service")
	Contains(t, a.answers(400, "POST /v1/services/price?all=please", ""), "true or false")

	Contains(t, a.answers(409, "DELETE /v1/members/b", ""), "member-alive")
	Check(t, b.node.Close())
	Eventually(t, func() error { return Expect(a.node.Status().Connected == 0, "b is still connected") })
	a.answers(200, "DELETE /v1/members/b", "")
	a.answers(404, "DELETE /v1/members/b", "")
}

func TestValues(t *testing.T) {
	a := serve(t)
	a.answers(200, "PUT /v1/values/config/limit", "10")
	a.answers(200, "PUT /v1/values/config/a%2F%2Fb?ttl=2d", "")
	Equal(t, a.answers(200, "GET /v1/values/config/limit", ""), "10")
	Contains(t, a.answers(404, "GET /v1/values/config", ""), "no-value")
	Contains(t, a.answers(200, "GET /v1/values?prefix=config/", ""), `{"key":"config/a//b","data":""`, `"expires"`, `{"key":"config/limit","data":"MTA="`)
	Contains(t, a.answers(200, "GET /v1/values?limit=1", ""), `}],"more":true}`)
	Equal(t, a.answers(200, "GET /v1/values?prefix=x", ""), `{"values":[]}`+"\n")

	Contains(t, a.answers(400, "PUT /v1/values/config//limit", "1"), "%2F")
	Contains(t, a.answers(400, "PUT /v1/values/k?ttl=", "1"), "ttl")
	Contains(t, a.answers(400, "PUT /v1/values/", "1"), "key")
	Contains(t, a.answers(413, "PUT /v1/values/k", strings.Repeat("x", 64<<10+1)), "65536")
	Contains(t, a.answers(405, "POST /v1/values/k", "1"), "PUT")
}

func TestAWatchHasTheValuesThenChangesAndHeartbeats(t *testing.T) {
	server := New(startNode(t, "a"), Tokens{}, quiet)
	server.heartbeat = 200 * time.Millisecond
	a := listen(t, server)
	a.answers(200, "PUT /v1/values/k", "1")
	watch := a.open("/v1/values?watch=true")
	Equal(t, watch.header.Get("Muster-Count"), "1")
	Contains(t, watch.text(), fmt.Sprintf(`{"type":"value","key":"k","data":"MQ==","from":%q`, ID("a")))
	Equal(t, watch.text(), `{"type":"heartbeat"}`)
	a.answers(200, "DELETE /v1/values/k", "")
	Eventually(t, func() error {
		return Expect(strings.HasPrefix(watch.text(), `{"type":"deleted","key":"k"`), "another line")
	})
}
