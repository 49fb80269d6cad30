package framing

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	. "github.com/muster/muster/internal/testkit"
)

func TestSplitting(t *testing.T) {
	for _, c := range []struct {
		split       Split
		input, want string
		malformed   bool
	}{
		{Lines, "", `[]`, false},
		{Lines, "a\r\n\nb\r", `["a" "" "b\r"]`, false},
		{Base64, "AAo=\r\n\nYQ==", `["\x00\n" "" "a"]`, false},
		{Base64, "YQ==\nYQ\nYQ==\n", `["a"]`, true},
		{Length, "\x00\x00\x00\x02\r\n\x00\x00\x00\x00", `["\r\n" ""]`, false},
		{Length, "\x00\x00\x00\x01a\x00\x00", `["a"]`, true},
		{Length, "\xff\xff\xff\xffa", `[]`, true},
	} {
		in := bufio.NewScanner(iotest.OneByteReader(strings.NewReader(c.input)))
		in.Split(c.split.Next)
		var got []string
		for in.Scan() {
			got = append(got, in.Text())
		}
		Equal(t, fmt.Sprintf("%q", got), c.want)
		if c.malformed {
			Is(t, in.Err(), ErrMalformed)
			continue
		}
		Check(t, in.Err())
		count, size := c.split.Whole([]byte(c.input), true)
		Equal(t, [2]int{count, size}, [2]int{len(got), len(c.input)})
	}
}
