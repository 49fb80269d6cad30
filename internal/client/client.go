// Package client calls a node's HTTP API, for the commands and the tests. Of
// Muster's packages it imports framing, and the root for its types.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/framing"
)

// maxReply is above the largest reply to a request.
const maxReply = 64 << 20

// Client reaches one node.
type Client struct {
	Address string // host:port
	Token   string
	// Transport dials directly, whatever proxy the environment names.
	Transport *http.Transport
	scheme    string
}

// New returns a client for the value of --api, or for a URL.
func New(address, token string) *Client {
	c := &Client{Token: token, scheme: "http", Transport: &http.Transport{
		DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, MaxIdleConnsPerHost: 16, IdleConnTimeout: time.Minute,
	}}
	if scheme, rest, ok := strings.Cut(address, "://"); ok {
		c.scheme, address = scheme, strings.TrimSuffix(rest, "/")
	}
	// A URL's user and password are not sent, and errors quote the address.
	if u, err := url.Parse(c.scheme + "://" + address); err == nil && u.User != nil {
		address = u.Host + u.EscapedPath()
	}
	// A node that listens on every address is reached on loopback.
	if host, port, err := net.SplitHostPort(address); err == nil {
		if ip, _ := netip.ParseAddr(host); host == "" || ip.IsUnspecified() {
			address = net.JoinHostPort("127.0.0.1", port)
		}
	}
	c.Address = address
	return c
}

// ErrNoNode reports that nothing answered at the address.
var ErrNoNode = errors.New("no node answers")

// Error is an error that the node reported.
type Error struct {
	Status  int    `json:"-"`
	Code    string `json:"code"`
	Message string `json:"message"`
	Body    []byte `json:"-"` // the whole reply

	gateway bool
}

func (e *Error) Error() string { return e.Message }

// Transient reports whether the same call may work a little later.
func Transient(err error) bool {
	e, answered := errors.AsType[*Error](err)
	if !answered {
		return err != nil
	}
	return e.Status == http.StatusServiceUnavailable || e.Code == "timeout" || FromGateway(err)
}

// FromGateway reports whether a proxy answered that it cannot reach the node. A node
// uses the same statuses for failures of its own, which trying again would not cure.
func FromGateway(err error) bool {
	e, answered := errors.AsType[*Error](err)
	return answered && e.gateway
}

// nodeCodes are the codes that a node sends with 502, 503 or 504. Some proxies
// answer in JSON of the same shape, with codes of their own.
var nodeCodes = []string{"unreachable", "service-failed", "busy", "draining", "not-ready", "unconfirmed", "timeout", "holders-unreachable"}

func isGatewayStatus(status int) bool {
	return status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout
}

// Open makes a call, and returns the response if it is a success.
func (c *Client) Open(ctx context.Context, method, path string, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url(path), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	return c.send(request)
}

func (c *Client) url(path string) string { return c.scheme + "://" + c.Address + path }

func (c *Client) send(request *http.Request) (*http.Response, error) {
	if c.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.Token)
	}
	response, err := c.Transport.RoundTrip(request)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" && request.Context().Err() == nil {
		return nil, fmt.Errorf("%w at %s (%w); start one with `muster run`, or give its address with --api", ErrNoNode, c.Address, op.Err)
	} else if err != nil && strings.Contains(err.Error(), "multistream") {
		return nil, fmt.Errorf("%s is a node's port for its peers; give --api the address of its HTTP API", c.Address)
	} else if err != nil {
		return nil, fmt.Errorf("the node at %s did not answer: %w", c.Address, err)
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusPartialContent {
		return response, nil
	}
	defer response.Body.Close()
	reply := struct {
		Error *Error `json:"error"`
	}{new(Error)}
	raw, _ := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if json.Unmarshal(raw, &reply) != nil || reply.Error == nil || reply.Error.Message == "" {
		reply.Error = &Error{Message: fmt.Sprintf("%s answered %q, which is not how a Muster node answers; check --api", c.Address, response.Status)}
	}
	if response.StatusCode == http.StatusRequestEntityTooLarge && reply.Error.Code != "too-large" {
		message := fmt.Sprintf("the proxy at %s refused the body as too large; raise its limit. For nginx: client_max_body_size 0;", c.Address)
		reply.Error = &Error{Message: message}
	}
	if isGatewayStatus(response.StatusCode) && !slices.Contains(nodeCodes, reply.Error.Code) {
		message := fmt.Sprintf("the proxy at %s answered %q, so the node behind it is down or out of its reach", c.Address, response.Status)
		reply.Error = &Error{Message: message, gateway: true}
	}
	reply.Error.Status, reply.Error.Body = response.StatusCode, raw
	return nil, reply.Error
}

// Call makes a call, and returns the whole reply.
func (c *Client) Call(ctx context.Context, method, path string, header http.Header, body []byte) ([]byte, error) {
	response, err := c.Open(ctx, method, path, header, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(io.LimitReader(response.Body, maxReply))
}

// Decode reads the JSON that a call returned, or passes its error on.
func Decode[T any](raw []byte, err error) (T, error) {
	var reply T
	if err == nil && json.Unmarshal(raw, &reply) != nil {
		err = errNotMuster
	}
	return reply, err
}

// Get calls a route that takes nothing.
func (c *Client) Get(ctx context.Context, path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	return c.Call(ctx, http.MethodGet, path, nil, nil)
}

// Status calls GET /v1/status.
func (c *Client) Status(ctx context.Context) (muster.Status, error) {
	return Decode[muster.Status](c.Get(ctx, "/v1/status"))
}

// PeerList is the reply of GET /v1/peers.
type PeerList struct {
	Peers []muster.Peer `json:"peers"`
}

// Peers calls GET /v1/peers.
func (c *Client) Peers(ctx context.Context) ([]muster.Peer, error) {
	list, err := Decode[PeerList](c.Get(ctx, "/v1/peers"))
	return list.Peers, err
}

// Request sends a request to a peer, by ID or name.
func (c *Client) Request(ctx context.Context, to, service string, body []byte, timeout time.Duration) ([]byte, error) {
	path := "/v1/peers/" + Escape(to) + "/" + Escape(service) + "?timeout=" + url.QueryEscape(timeout.String())
	return c.Call(ctx, http.MethodPost, path, nil, body)
}

// Escape makes text one segment of a path, also if it is "..".
func Escape(text string) string { return strings.ReplaceAll(url.PathEscape(text), ".", "%2E") }

// TopicPath returns a topic's route.
func TopicPath(topic string) string { return "/v1/topics/" + Escape(topic) }

// Publication is what to publish, and how.
type Publication struct {
	Topic   string
	Body    []byte
	Split   framing.Split // or empty, for one message
	Acks    int
	Sync    bool
	Timeout time.Duration
	Key     string
}

// Publish calls POST /v1/topics/{topic}.
func (c *Client) Publish(ctx context.Context, p Publication) (muster.Receipt, error) {
	query, header := url.Values{}, http.Header{}
	if p.Split != "" {
		query.Set("split", string(p.Split))
	}
	if p.Acks != 0 {
		query.Set("acks", strconv.Itoa(p.Acks))
	}
	if p.Sync {
		query.Set("sync", "true")
	}
	if p.Timeout != 0 {
		query.Set("timeout", p.Timeout.String())
	}
	if p.Key != "" {
		header.Set("Idempotency-Key", p.Key)
	}
	return Decode[muster.Receipt](c.Call(ctx, http.MethodPost, TopicPath(p.Topic)+"?"+query.Encode(), header, p.Body))
}
