package setting

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// A shell removes the quotes in NAME="value". A list of variables in a Compose file,
// and docker's --env-file, leave them in.
var quotePairs = [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}}

// Unquote removes white space and one pair of quotes from round a value.
func Unquote(value string) string {
	value = strings.TrimSpace(value)
	for _, pair := range quotePairs {
		inner, opens := strings.CutPrefix(value, pair[0])
		inner, closes := strings.CutSuffix(inner, pair[1])
		if opens && closes && !strings.Contains(inner, pair[1]) {
			return strings.TrimSpace(inner)
		}
	}
	return value
}

// unquote is Unquote, except where a node that took the quotes as part of the value
// would now lose its data or its cluster. There they stay, and Notes says so.
func (s *Setting) unquote(value string) (string, error) {
	value = strings.TrimSpace(value)
	bare := Unquote(value)
	switch {
	case s.Kind == Path:
		return s.unquotePath(value, bare)
	case s.KeepsQuotes && bare != value:
		s.note = s.Fault("", fmt.Errorf("the quotes in %s count as part of it; if they are not meant, remove them on every node at once", value))
		return value, nil
	}
	return bare, nil
}

func (s *Setting) unquotePath(quoted, bare string) (string, error) {
	if !startsWithQuote(quoted) {
		return quoted, nil
	}
	if !holdsData(quoted) {
		if startsWithQuote(bare) {
			return "", Privatef("the path starts with a quote that does not close at its end; remove the quotes")
		}
		return bare, nil
	}

	found := quoted
	if dir, err := os.Getwd(); err == nil {
		found = dir + string(os.PathSeparator) + quoted
	}
	if bare != quoted && holdsData(expandHome(bare)) {
		return "", Privatef("both %s and, with the quotes as part of its name, %s hold data; move away the one that is not wanted, and remove the quotes", bare, found)
	}
	s.note = s.Fault("", fmt.Errorf("using %s, with the quotes as part of its name, because it holds data; stop the node, move that to where it was meant to be, and remove the quotes", found))
	return quoted, nil
}

func startsWithQuote(value string) bool {
	for _, pair := range quotePairs {
		if strings.HasPrefix(value, pair[0]) {
			return true
		}
	}
	return false
}

// holdsData reports whether path is a file, or a folder that is not known to be empty.
func holdsData(path string) bool {
	info, err := os.Stat(path)
	if err != nil {
		// What cannot be seen may be there. A working folder that this user cannot
		// enter is the exception, since no node of this user's has written in it.
		_, hereErr := os.Stat(".")
		return errors.Is(err, os.ErrPermission) && hereErr == nil
	}
	if !info.IsDir() {
		return true
	}
	entries, err := os.ReadDir(path)
	return err != nil || len(entries) > 0
}

// Notes returns what Load has taken in a way that the user may not have meant.
func (set Set) Notes() (notes []string) {
	for _, s := range set {
		if s.note != nil {
			notes = append(notes, s.note.Error())
		}
	}
	return notes
}
