package text

import (
	"errors"
	"regexp"
	"strings"
)

// ErrCredentials stands in for the error about a value that holds a password. The
// real error might quote any piece of the value.
var ErrCredentials = errors.New("a user name, password, token or invite has no place here; write the value without it")

const mask = "***"

// Invite matches an invite, or the start of one.
var Invite = regexp.MustCompile(`(muster-invite-\d+-)[\w-]+`)

var (
	scheme   = regexp.MustCompile(`[A-Za-z][A-Za-z0-9+.-]*://`)
	bareUser = regexp.MustCompile(`(?:^|[\s,;])["'(]*([^\s,;:/]*:)`)
	inQuery  = regexp.MustCompile(`(?i)([?&][\w.-]*(?:pass|pwd|token|secret|key|auth|sig)[\w.-]*=)[^&"\s]+`)

	// An ID that was cut short counts too, so that its own error is the one shown.
	nodeID = regexp.MustCompile(`^["'“‘]?(?:12D3[0-9A-Za-z]*|[0-9A-Za-z]{46,})$`)
	word   = regexp.MustCompile(`\S+`)
)

// Redact masks the credentials in one value: those of "nats://user:password@host",
// of "user:password@host", of a query such as "?token=…", and an invite.
func Redact(value string) string {
	value = Invite.ReplaceAllString(value, "${1}"+mask)
	value = inQuery.ReplaceAllString(value, "${1}"+mask)
	end := endOfCredentials(value)
	if end < 0 {
		return value
	}
	head, rest := value[:end], value[end:]

	found := scheme.FindStringIndex(head)
	if found != nil {
		prefix, user := head[found[0]:found[1]], head[found[1]:]
		sshLogin := prefix == "ssh://" && !strings.Contains(user, ":")
		if !sshLogin {
			user = mask
		}
		// In a list, an earlier item may have credentials and no scheme.
		return Redact(head[:found[0]]) + prefix + user + rest
	}

	found = bareUser.FindStringSubmatchIndex(head)
	if found == nil {
		return value
	}
	return head[:found[2]] + mask + rest
}

// endOfCredentials returns the index of the last @ that may end credentials, or -1.
// It has to be the last, because a password can hold any character, even @. The @ of
// an image's digest does not count, nor that of a pinned seed, as in "a:4001,ID@b:4001".
func endOfCredentials(value string) int {
	for at := strings.LastIndexByte(value, '@'); at >= 0; at = strings.LastIndexByte(value[:at], '@') {
		if strings.HasPrefix(value[at:], "@sha256:") {
			continue
		}
		itemStart := strings.LastIndexAny(value[:at], ",; \t\r\n") + 1
		if !nodeID.MatchString(value[itemStart:at]) {
			return at
		}
	}
	return -1
}

// HasCredentials reports whether Redact would mask anything.
func HasCredentials(value string) bool { return Redact(value) != value }

// RedactWords is Redact for a sentence, which may quote several values.
func RedactWords(sentence string) string { return word.ReplaceAllStringFunc(sentence, Redact) }
