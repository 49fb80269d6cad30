package wire

import (
	"bytes"
	"encoding/binary"
	"io"
	"runtime"
	"testing"

	"google.golang.org/protobuf/proto"

	. "github.com/muster/muster/internal/testkit"
)

func TestALengthThatLiesCostsNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := ReadFrame(bytes.NewReader(append(binary.AppendUvarint(nil, MaxFrame), "short"...)), nil, MaxFrame)
	runtime.ReadMemStats(&after)
	Is(t, err, io.ErrUnexpectedEOF)
	Equal(t, after.TotalAlloc-before.TotalAlloc < 64<<10, true)

	_, err = ReadFrame(bytes.NewReader(binary.AppendUvarint(nil, 1<<63)), nil, MaxFrame)
	Is(t, err, ErrTooLarge)
}

func TestTheHandMadePrefixIsWhatProtobufWrites(t *testing.T) {
	for _, size := range []int{1, 127, 128, 100_000} {
		batch := bytes.Repeat([]byte("x"), size)
		Equal(t, string(append(AppendBatchPrefix(nil, size), batch...)), string(Must(Append(nil, &Sync{Batch: batch}))))
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(Must(Append(nil, &Sync{Topic: "t", Batch: []byte("b")})))
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := ReadFrame(bytes.NewReader(data), nil, 1<<10)
		Equal(t, len(frame) <= 1<<10, true)
		var m Sync
		if field, fieldErr := Field(frame, 1); err == nil && proto.Unmarshal(frame, &m) == nil {
			Check(t, fieldErr)
			Equal(t, field == nil && m.Batch != nil, false)
		}
	})
}
