package httpapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

func FuzzLineEncoder(f *testing.F) {
	f.Add("t", []byte("</script>\x1b\"\u2028"), true)
	f.Add("\"", []byte{0xff}, false)
	f.Fuzz(func(t *testing.T, topic string, data []byte, asText bool) {
		e := lineEncoder{asText: asText}
		got := decode(string(e.append(nil, muster.Message{Topic: topic, From: ID("a"), Time: time.Unix(1, 0), Data: data})))
		Equal(t, got.Text+string(got.Data), string(data))
		Equal(t, got.Topic == topic || !utf8.ValidString(topic), true)
	})
}

func FuzzPublish(f *testing.F) {
	a := serve(f)
	f.Add("split=lines&timeout=1s", "key", []byte("a\r\nb"))
	f.Add("acks=x", "", []byte{})
	f.Fuzz(func(t *testing.T, query, key string, body []byte) {
		r, w := httptest.NewRequest(http.MethodPost, "http://localhost/v1/topics/t", strings.NewReader(string(body))), httptest.NewRecorder()
		r.URL.RawQuery, r.RemoteAddr = "timeout=1ms&"+query, "127.0.0.1:1"
		r.Header.Set("Idempotency-Key", key)
		a.ServeHTTP(w, r)
		Equal(t, w.Code != http.StatusInternalServerError && json.Valid(w.Body.Bytes()), true)
	})
}

// FuzzRequest goes through the guard and the options of the other routes.
func FuzzRequest(f *testing.F) {
	const token = "a token that no mutation comes upon"
	open, locked := serve(f), serve(f, token)
	f.Add("after=&from=now&encoding=text", "", "http://localhost", "localhost", "Bearer x", `{"ids": [], "addresses": ["a:1"], "need": 1}`)
	f.Fuzz(func(t *testing.T, query, cursor, origin, host, authorization, body string) {
		call := func(a api) int {
			// Over at once, so that a stream ends.
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			r, w := httptest.NewRequestWithContext(ctx, http.MethodGet, "/v1/topics/t", nil), httptest.NewRecorder()
			r.URL.RawQuery, r.Host, r.RemoteAddr = query, host, "127.0.0.1:1"
			r.Header = http.Header{"Last-Event-Id": {cursor}, "Origin": {origin}, "Authorization": {authorization}}
			a.ServeHTTP(w, r)
			return w.Code
		}
		Equal(t, call(open) != http.StatusInternalServerError, true)
		code := call(locked)
		Equal(t, code == http.StatusUnauthorized || code == http.StatusForbidden, true)
		// The target is only read: nothing may dial what a fuzzer made up.
		_, _, err := open.readTarget(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		Equal(t, err != nil || json.Valid([]byte(body)), true)
	})
}
