package httpapi

import (
	"fmt"
	"iter"
	"math"
	"net/http"
	"strconv"
)

func limitOf(r *http.Request) (int, error) {
	query := r.URL.Query()
	if !query.Has("limit") {
		return math.MaxInt, nil
	}
	limit, err := strconv.Atoi(query.Get("limit"))
	if err != nil || limit < 1 {
		return 0, invalid("limit %.40q: give a whole number, 1 or more", query.Get("limit"))
	}
	return limit, nil
}

// replyWithList writes one item at a time, since all of them may be hundreds of megabytes.
func replyWithList[T any](w http.ResponseWriter, name string, items iter.Seq[T], limit int) {
	w.Header().Set("Content-Type", "application/json")
	out := &stream{w: w, control: http.NewResponseController(w), buf: fmt.Appendf(nil, `{%q:[`, name)}
	end := "]}\n"
	count := 0
	for item := range items {
		if count == limit {
			end = `],"more":true}` + "\n"
			break
		}
		if count > 0 {
			out.buf = append(out.buf, ',')
		}
		count++
		if _, err := out.Write(appendJSON(nil, item)); err != nil {
			return // the client has gone
		}
	}
	out.buf = append(out.buf, end...)
	_ = out.flush() // only a client that has gone can fail it
}
