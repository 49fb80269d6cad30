package httpapi

import (
	"encoding/base64"
	"errors"
	"io"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/muster/muster"
)

// lineEncoder writes messages as JSON by hand. Those of a batch share most of
// their fields, and spelling an ID anew for each would cost more than all else.
type lineEncoder struct {
	asText bool
	last   muster.Message
	source []byte // the topic, from and epoch of last
	time   []byte
}

// append appends a message or a gap.
func (e *lineEncoder) append(buf []byte, m muster.Message) []byte {
	buf = e.appendHead(buf, m)
	switch {
	case m.Gap != nil:
	case e.asText && utf8.Valid(m.Data):
		buf = appendJSON(append(buf, `,"text":`...), string(m.Data))
	default:
		buf = base64.StdEncoding.AppendEncode(append(buf, `,"data":"`...), m.Data)
		buf = append(buf, '"')
	}
	return append(buf, '}')
}

// appendHead appends all but the body and the closing brace.
func (e *lineEncoder) appendHead(buf []byte, m muster.Message) []byte {
	if e.source == nil || m.From != e.last.From || m.Epoch != e.last.Epoch || m.Topic != e.last.Topic {
		e.source = appendJSON(append(e.source[:0], `","topic":`...), m.Topic)
		if m.From != "" || m.Gap == nil {
			e.source = append(e.source, `,"from":"`+m.From.String()+`","epoch":"`+m.Epoch.String()+`"`...)
		}
	}
	if !m.Time.Equal(e.last.Time) {
		e.time = m.Time.UTC().AppendFormat(e.time[:0], time.RFC3339Nano)
	}
	e.last = muster.Message{Topic: m.Topic, From: m.From, Epoch: m.Epoch, Time: m.Time}

	if m.Gap != nil {
		buf, _ = m.Cursor.AppendText(append(buf, `{"type":"gap","cursor":"`...))
		buf = append(buf, e.source...)
		if m.Gap.Last > 0 {
			buf = strconv.AppendUint(append(buf, `,"first":`...), m.Gap.First, 10)
			buf = strconv.AppendUint(append(buf, `,"last":`...), m.Gap.Last, 10)
		}
		return buf
	}
	buf, _ = m.Cursor.AppendText(append(buf, `{"type":"message","cursor":"`...))
	buf = append(buf, e.source...)
	buf = strconv.AppendUint(append(buf, `,"seq":`...), m.Seq, 10)
	buf = append(buf, `,"time":"`...)
	buf = append(append(buf, e.time...), '"')
	if m.Late {
		buf = append(buf, `,"late":true`...)
	}
	return buf
}

// pieceBytes is a multiple of 3, so that pieces of base64 join up.
const pieceBytes = 48 << 10

var errNotText = errors.New("it is not UTF-8")

// writeBody writes the rest of a line whose body is on disk.
func (e *lineEncoder) writeBody(w io.Writer, body *io.SectionReader) error {
	asText := e.asText
	if asText {
		err := eachPiece(body, true, func(piece []byte) error {
			if !utf8.Valid(piece) {
				return errNotText
			}
			return nil
		})
		if err != nil && !errors.Is(err, errNotText) {
			return err
		}
		asText = err == nil
	}

	encoded := []byte(`,"data":"`)
	if asText {
		encoded = []byte(`,"text":"`)
	}
	err := eachPiece(body, asText, func(piece []byte) error {
		if asText {
			quoted := appendJSON(nil, string(piece))
			encoded = append(encoded, quoted[1:len(quoted)-1]...)
		} else {
			encoded = base64.StdEncoding.AppendEncode(encoded, piece)
		}
		_, err := w.Write(encoded)
		encoded = encoded[:0]
		return err
	})
	if err != nil {
		return err
	}
	_, err = w.Write(append(encoded, `"}`...))
	return err
}

// eachPiece calls use on the pieces of a body in turn. If asText is set, no piece
// ends within a character.
func eachPiece(body *io.SectionReader, asText bool, use func([]byte) error) error {
	buf := make([]byte, pieceBytes)
	for at := int64(0); at < body.Size(); {
		piece := buf[:min(pieceBytes, body.Size()-at)]
		if _, err := body.ReadAt(piece, at); err != nil {
			return err
		}
		if asText && at+pieceBytes < body.Size() {
			// The last character may be cut, so it goes with the next piece.
			end := len(piece) - 1
			for end > len(piece)-utf8.UTFMax && !utf8.RuneStart(piece[end]) {
				end--
			}
			piece = piece[:end]
		}
		if err := use(piece); err != nil {
			return err
		}
		at += int64(len(piece))
	}
	return nil
}
