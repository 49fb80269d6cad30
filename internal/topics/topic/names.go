package topic

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/muster/muster/internal/text"
)

// The bounds on names.
const (
	MaxName      = 128
	maxPlainName = 512
)

// CheckName says why name cannot be a topic's, or returns nil.
func CheckName(name string) error {
	alnum := func(r rune) bool { return r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)) }
	odd := func(r rune) bool { return !alnum(r) && !strings.ContainsRune("._-:/", r) }
	startsWell := name != "" && (alnum(rune(name[0])) || name[0] == '_')
	if !startsWell || len(name) > MaxName || strings.ContainsFunc(name, odd) || strings.Contains(name, "..") {
		return fmt.Errorf("%w topic name %.140q; use up to %d letters, digits and . _ - : /, starting with a letter or digit", ErrInvalid, text.Redact(name), MaxName)
	}
	return nil
}

// IsPattern reports whether a name has a *, which stands for any text.
func IsPattern(name string) bool { return strings.Contains(name, "*") }

// CheckPattern says why no topic's name could match a pattern, or returns nil.
func CheckPattern(pattern string) error {
	if CheckName(strings.ReplaceAll(pattern, "*", "x")) != nil {
		return fmt.Errorf("%w pattern %.140q; write it as a topic's name, with * for any text", ErrInvalid, text.Redact(pattern))
	}
	return nil
}

// CheckPlainName is CheckName for a plain topic, which another network named.
func CheckPlainName(name string) error {
	if name == "" || len(name) > maxPlainName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w topic name %.140q; use up to %d bytes of printable text", ErrInvalid, text.Redact(name), maxPlainName)
	}
	return nil
}
