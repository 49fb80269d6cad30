package text_test

import (
	"testing"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/internal/text"
)

func TestCredentialsAreMasked(t *testing.T) {
	for value, want := range map[string]string{
		"nats://me:pw@host:4222":        "nats://***@host:4222",
		"nats://token@host":             "nats://***@host",
		"redis://:p@s/s, w;d@host/0":    "redis://***@host/0",
		"me:pw@host":                    "***@host",
		"ssh://me:pw@host":              "ssh://***@host",
		"https://host/?a=1&api_key=x&b": "https://host/?a=1&api_key=***&b",
	} {
		Equal(t, text.Redact(value), want)
	}
	Equal(t, text.RedactWords(`--seed "me:pw@a": write ID@host, not nats://me:pw@b`), `--seed "***@a": write ID@host, not nats://***@b`)
}

func TestCredentialsAreMaskedWhateverIsAroundThem(t *testing.T) {
	pinned := ID("a").String() + "@b:4001"
	for value, want := range map[string]string{
		"me@example.com:pw@host":          "***@host",
		"nats://me:p,w@a," + pinned:       "nats://***@a," + pinned,
		"a me:p,w@host":                   "a ***@host",
		"/dns4/a/tcp/4001,me:p,w@host":    "/dns4/a/tcp/4001,***@host",
		"me:pw@a,nats://me:pw@b":          "***@a,nats://***@b",
		"me:pw@registry/app:1@sha256:abc": "***@registry/app:1@sha256:abc",
	} {
		Equal(t, text.Redact(value), want)
	}
}

func TestWhatOnlyLooksLikeCredentialsIsKept(t *testing.T) {
	id := ID("a").String()
	for _, value := range []string{
		id + "@host:4001", "a:4001," + id + "@b:4001", "srv://a " + id + "@b", "[::1]:4001",
		"registry:5000/app:1.0@sha256:abc", "ssh://me@host", "/home/me@corp/data",
		"a:4001, “" + id + "@b:4001”", "a:4001," + id[:20] + "@b:4001", id + "@a:4001," + id + "@b:4001",
	} {
		Equal(t, text.Redact(value), value)
	}
}
