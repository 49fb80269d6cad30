// Package text makes text from outside fit for use: files as editors save
// them, and strings that a peer chose. It imports nothing else of Muster's.
package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFile bounds a config, secret, token or key file.
const MaxFile = 1 << 20

// ReadRaw returns the bytes of a small file.
func ReadRaw(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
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

// Decode turns UTF-8 or UTF-16, with or without a byte order mark, into UTF-8
// with Unix line ends.
func Decode(raw []byte) (string, error) {
	unmarked := transform.Transformer(transform.Nop)
	switch {
	case len(raw) >= 2 && raw[0] != 0 && raw[1] == 0:
		unmarked = utf.UTF16(utf.LittleEndian, utf.IgnoreBOM).NewDecoder()
	case len(raw) >= 2 && raw[0] == 0 && raw[1] != 0:
		unmarked = utf.UTF16(utf.BigEndian, utf.IgnoreBOM).NewDecoder()
	}
	out, _, err := transform.Bytes(utf.BOMOverride(unmarked), raw)
	isUTF8 := utf8.Valid(raw) && bytes.IndexByte(raw, 0) < 0
	if err != nil || !isUTF8 && (asciiLine.Match(raw) || bytes.ContainsAny(out, "\x00\ufffd")) {
		return "", errors.New("it is not all UTF-8 or all UTF-16 text; save it as UTF-8")
	}
	// Files that were joined have a byte order mark in the middle.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(out)), nil
}

// asciiLine finds a line of UTF-8 that was appended to UTF-16, where a line's end
// has a zero byte.
var asciiLine = regexp.MustCompile(`[ -~\r\n]{8}\n$`)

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
