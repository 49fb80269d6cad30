// Package text makes text from outside fit for use: files as editors save
// them, and strings that a peer chose. Of Muster's packages it imports only disk.
package text

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/muster/muster/internal/disk"
)

// MaxFile bounds a config, secret, token or key file.
const MaxFile = 1 << 20

// ReadRaw returns the bytes of a small file.
func ReadRaw(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, disk.Explain(err)
	}
	defer f.Close()
	raw, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	if err == nil && len(raw) > MaxFile {
		err = fmt.Errorf("%s is larger than %d bytes; is it the right file?", path, MaxFile)
	}
	return raw, err
}

// ReadFile returns a small file's text, as Decode does.
func ReadFile(path string) (string, error) {
	raw, err := ReadRaw(path)
	if err != nil {
		return "", err
	}
	s, err := Decode(raw)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

var errNotText = errors.New("it is not valid text; save it as UTF-8")

// Decode returns a file's text as UTF-8 with Unix line ends. The file must be
// UTF-8, unless it starts with a byte order mark that says it is UTF-16.
func Decode(raw []byte) (string, error) {
	decoded, _, err := transform.Bytes(utf.BOMOverride(transform.Nop), raw)
	if err != nil {
		return "", errNotText
	}
	s := string(decoded)

	// BOMOverride reports no error for bad input. It passes invalid UTF-8 through,
	// and turns broken UTF-16 into U+FFFD. A search for RuneError finds both. In a
	// file that is valid UTF-8, U+FFFD is only a character that its author wrote.
	malformed := !utf8.Valid(raw) && strings.ContainsRune(s, utf8.RuneError)
	// UTF-16 without a mark can be valid UTF-8, but it is full of NUL bytes.
	hasNUL := strings.ContainsRune(s, 0)
	if malformed || hasNUL {
		return "", errNotText
	}

	// Files that were joined have a byte order mark in the middle.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(s), nil
}

// Lines returns the lines that are not blank, without the space round them.
func Lines(s string) []string {
	var lines []string
	for line := range strings.Lines(s) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// Clip returns at most n bytes of s, as valid UTF-8.
func Clip(s string, n int) string {
	return strings.ToValidUTF8(s[:min(n, len(s))], "")
}

// Printable spells out each character that a terminal would act on.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}
