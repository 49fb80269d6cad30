package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/ranges"
	"github.com/muster/muster/internal/wire"
)

// The bounds of a value.
const (
	MaxKey   = 512
	MaxValue = 64 << 10
)

// Value is one write to a key, which any member may make. A deletion is a write too.
type Value struct {
	Data    []byte
	Deleted bool
	Expires int64 // in Unix nanoseconds, or 0 for never
	// With the writer, these name the write for ever, which is how Graves refers to it.
	Run, Serial uint64
}

// Kind implements Content.
func (*Value) Kind() Kind { return KindValue }

// LiveAt reports whether the key has this value at a time.
func (v *Value) LiveAt(now time.Time) bool {
	return !v.Deleted && (v.Expires == 0 || now.UnixNano() < v.Expires)
}

func (v *Value) message() proto.Message {
	return &wire.ValueContent{Data: v.Data, Deleted: v.Deleted, Expires: v.Expires, Run: v.Run, Serial: v.Serial}
}

func parseValue(r *Record, raw []byte) (Content, error) {
	var c wire.ValueContent
	data, dataErr := wire.Field(raw, fieldData)
	if err := errors.Join(dataErr, proto.Unmarshal(raw, &c), CheckKey(r.Key)); err != nil {
		return nil, err
	}
	if len(data) > MaxValue {
		return nil, errors.New("the value is too large")
	}
	return &Value{Data: slices.Clip(data), Deleted: c.GetDeleted(), Expires: c.GetExpires(), Run: c.GetRun(), Serial: c.GetSerial()}, nil
}

// CheckKey says why a text cannot be a value's key, or returns nil.
func CheckKey(key string) error {
	if key == "" || len(key) > MaxKey || !printable(key) {
		return fmt.Errorf("key %.140q; use 1 to %d bytes of UTF-8 on one line", key, MaxKey)
	}
	return nil
}

// pageSize is how many of a run's writes one record of graves covers. Even if every
// other one is dead, that record fits in MaxBytes.
const pageSize = 1 << 18

// Graves lists writes that have lost for good, from one page of one run of one writer.
// Any member may write it.
type Graves struct{ Dead ranges.Ranges }

// Grave returns the key of the graves that would list a value's record, and its number there.
func (r *Record) Grave() (key string, number uint64) {
	v := r.Content.(*Value)
	raw := binary.BigEndian.AppendUint64([]byte(r.Writer), v.Run)
	raw = binary.BigEndian.AppendUint64(raw, v.Serial/pageSize)
	return string(raw), v.Serial%pageSize + 1
}

// Kind implements Content.
func (*Graves) Kind() Kind { return KindGraves }

func (g *Graves) message() proto.Message {
	content := new(wire.GravesContent)
	var end uint64
	for _, r := range g.Dead {
		content.Spans = append(content.Spans, uint32(r.First-1-end), uint32(r.Len()))
		end = r.Last
	}
	return content
}

func parseGraves(r *Record, raw []byte) (Content, error) {
	var c wire.GravesContent
	if err := proto.Unmarshal(raw, &c); err != nil {
		return nil, err
	}
	errMalformed := errors.New("the graves are malformed")
	if len(r.Key) > wire.MaxID+16 || len(c.GetSpans())%2 != 0 {
		return nil, errMalformed
	}
	g := new(Graves)
	var end uint64
	for span := range slices.Chunk(c.GetSpans(), 2) {
		skipped, count := uint64(span[0]), uint64(span[1])
		touches := skipped == 0 && end > 0
		dead := ranges.Range{First: end + skipped + 1, Last: end + skipped + count}
		if touches || count == 0 || dead.Last > pageSize {
			return nil, errMalformed
		}
		g.Dead = append(g.Dead, dead)
		end = dead.Last
	}
	return g, nil
}
