package httpapi

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
)

func (a api) dial(request string) net.Conn {
	conn := Must(net.Dial("tcp", a.address))
	a.t.Cleanup(func() { _ = conn.Close() })
	Check(a.t, conn.SetDeadline(time.Now().Add(Patience)))
	Must(io.WriteString(conn, request))
	return conn
}

func TestStalledClientsAreCutOffAndHoldUpNobody(t *testing.T) {
	t.Parallel()
	a := serve(t)
	headers := a.dial("GET /v1/status HTTP/1.1\r\nHost: loc")
	body := a.dial("POST /v1/topics/t HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\nhalf")
	a.dial("GET /v1/topics/t HTTP/1.1\r\nHost: localhost\r\n\r\n") // and reads nothing
	reader, big := a.open("/v1/topics/t"), strings.Repeat("x", 1<<20)
	for range 24 {
		a.answers(200, "POST /v1/topics/t", big)
		Equal(t, len(reader.next().Data), len(big))
	}
	Lacks(t, string(Must(io.ReadAll(headers))), "200")
	Contains(t, string(Must(io.ReadAll(body))), "408", "nothing was done")
	Equal(t, a.node.Status().Topics[0].Published, 24)
}

func TestConnectionsAreBounded(t *testing.T) {
	a := serve(t)
	a.conns.Add(maxConns - 1)
	a.open("/v1/events")
	response, err := http.ReadResponse(bufio.NewReader(a.dial("")), nil)
	Check(t, err)
	defer response.Body.Close()
	Contains(t, string(Must(io.ReadAll(response.Body))), `"busy"`)
}

func TestASmallBodyOfUnknownLengthTakesNoBudget(t *testing.T) {
	a := serve(t)
	for range 2 * bodyBudget / maxSplitBody {
		conn := a.dial("POST /v1/topics/t?split=lines HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n")
		Contains(t, Must(bufio.NewReader(conn).ReadString('\n')), "100") // the node has begun to read it
	}
	Equal(t, a.bodies.TryAcquire(bodyBudget), true)
}

func TestALargeBodyOfUnknownLengthGivesBackWhatItDidNotNeed(t *testing.T) {
	a := serve(t)
	reader := a.open("/v1/topics/t")
	a.dial(fmt.Sprintf("POST /v1/topics/t?split=lines&acks=1&timeout=1m HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n",
		2*smallBody, strings.Repeat("x", 2*smallBody)))
	Equal(t, len(reader.next().Data), 2*smallBody) // and now it waits for an ack
	Equal(t, a.bodies.TryAcquire(bodyBudget), false)
	Equal(t, a.bodies.TryAcquire(bodyBudget-1<<20), true)
}

func TestPastABudgetOnlyLargeBodiesAreRefused(t *testing.T) {
	t.Parallel()
	a := serve(t)
	Equal(t, a.bodies.TryAcquire(bodyBudget) && a.messages.TryAcquire(messagesBudget), true)
	post := func(body string) net.Conn {
		return a.dial(fmt.Sprintf("POST /v1/topics/t?split=lines HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", len(body), body))
	}
	large, many := post(strings.Repeat("x", smallBody+1)), post(strings.Repeat("\n", fewMessages+1))
	a.answers(200, "POST /v1/topics/t?split=lines", strings.Repeat("x\n", fewMessages))
	for _, conn := range []net.Conn{large, many} {
		Contains(t, string(Must(io.ReadAll(conn))), "503", "try again")
	}
	Equal(t, a.node.Status().Topics[0].Published, fewMessages)
}

func TestHeadersAreBounded(t *testing.T) {
	a := serve(t)
	a.answers(431, "GET /v1/status", "", "X: "+strings.Repeat("x", 2*maxHeaderBytes))
	a.answers(200, "POST /v1/topics/t", "", "Idempotency-Key: "+strings.Repeat("x", maxKey))
	Contains(t, a.answers(400, "POST /v1/topics/t", "", "Idempotency-Key: "+strings.Repeat("x", maxKey+1)), "shorter")
}
