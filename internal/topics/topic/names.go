package topic

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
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
		return fmt.Errorf("%w topic name %.140q; use up to %d letters, digits and . _ - : /, starting with a letter or digit", ErrInvalid, name, MaxName)
	}
	return nil
}

// CheckPlainName is CheckName for a plain topic, which another network named.
func CheckPlainName(name string) error {
	if name == "" || len(name) > maxPlainName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w topic name %.140q; use up to %d bytes of printable text", ErrInvalid, name, maxPlainName)
	}
	return nil
}
