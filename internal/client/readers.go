package client

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/muster/muster"
)

// ReaderList is the reply of GET /v1/readers.
type ReaderList struct {
	Readers []muster.ReaderStatus `json:"readers"`
}

// ReaderPath returns a named reader's route.
func ReaderPath(name string) string { return "/v1/readers/" + Escape(name) }

// CommitReader calls PUT /v1/readers/{name}.
func (c *Client) CommitReader(ctx context.Context, name, topic, cursor string) ([]byte, error) {
	body, _ := json.Marshal(map[string]string{"topic": topic, "cursor": cursor}) // never fails
	return c.Call(ctx, http.MethodPut, ReaderPath(name), nil, body)
}
