package text

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	. "github.com/muster/muster/internal/testkit"
)

func TestDecodeReadsUTF8AndMarkedUTF16(t *testing.T) {
	for _, c := range []struct{ name, raw, want string }{
		{"empty", "", ""},
		{"UTF-8", "a\né", "a\né"},
		{"UTF-8 with a mark and CRLF", "\xef\xbb\xbfa\r\né", "a\né"},
		{"CR alone", "a\ré", "a\né"},
		{"joined files", "a\n\ufeffé", "a\né"},
		{"a replacement character in UTF-8", "# caf\ufffd", "# caf\ufffd"},
		{"little-endian UTF-16", "\xff\xfea\x00\r\x00\n\x00\xe9\x00", "a\né"},
		{"big-endian UTF-16", "\xfe\xff\x00a\x00\n\x00\xe9", "a\né"},
		// The bytes of this text happen to spell a line of ASCII.
		{"UTF-16 that looks like ASCII", "\xfe\xff0B0B0B0BN\n", "ああああ上"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := Decode([]byte(c.raw))
			Check(t, err)
			Equal(t, got, c.want)
		})
	}
}

func TestDecodeRefusesWhatIsNotText(t *testing.T) {
	for name, raw := range map[string]string{
		"Latin-1":                             "caf\xe9",
		"Latin-1 after a UTF-8 mark":          "\xef\xbb\xbfcaf\xe9",
		"little-endian UTF-16 without a mark": "a\x00\n\x00",
		"big-endian UTF-16 without a mark":    "\x00a\x00\n",
		"UTF-16 that is cut short":            "\xff\xfea\x00b",
		"UTF-16 with half a surrogate pair":   "\xff\xfe\x3d\xd8a\x00",
		"UTF-16 appended to UTF-8":            "a line\n\xff\xfea\x00",
		"UTF-32":                              "\xff\xfe\x00\x00a\x00\x00\x00",
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Decode([]byte(raw))
			Equal(t, fmt.Sprint(err), "it is not valid text; save it as UTF-8")
		})
	}
}

func TestAFileIsBounded(t *testing.T) {
	_, err := ReadFile(File(t, strings.Repeat("x", MaxFile+1)))
	Contains(t, fmt.Sprint(err), "is it the right file?")
}

func TestPrintable(t *testing.T) {
	Equal(t, Printable("é 日\x1b[2J\n\u009b\u202e"), `é 日\x1b[2J\n\u009b\u202e`)
}

func FuzzText(f *testing.F) {
	f.Add([]byte("\xff\xfea\x00\x1b\x00"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		s, _ := Decode(raw)
		Equal(t, utf8.ValidString(s) && !strings.Contains(s, "\r"), true)
		Equal(t, strings.ContainsFunc(Printable(string(raw)), unicode.IsControl), false)
	})
}
