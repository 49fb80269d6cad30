package text

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	. "github.com/muster/muster/internal/testkit"
)

func TestDecode(t *testing.T) {
	for _, raw := range []string{"a\né", "\xef\xbb\xbfa\r\né", "a\ré", "a\n\ufeffé", "\xff\xfea\x00\n\x00\xe9\x00", "\xfe\xff\x00a\x00\n\x00\xe9", "a\x00\n\x00\xe9\x00"} {
		Equal(t, Must(Decode([]byte(raw))), "a\né")
	}
	// In UTF-16, both bytes of each of these kana are printable ASCII.
	Equal(t, Must(Decode([]byte("\xff\xfe"+strings.Repeat("B0", 9)+"\n\x00"))), strings.Repeat("あ", 9)+"\n")
	Equal(t, Must(Decode([]byte("# caf\ufffd"))), "# caf\ufffd")
	for _, raw := range []string{"caf\xe9", "\xef\xbb\xbfcaf\xe9", "\xff\xfea\x00b", "\xff\xfea\x00\n\x00an appended line\r\n", "a line\n\xff\xfea\x00"} {
		_, err := Decode([]byte(raw))
		Contains(t, fmt.Sprint(err), "save it as UTF-8")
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
