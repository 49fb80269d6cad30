package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/text"
)

// A service and a validator can be a program at a URL, to which the node posts.

const (
	// validatorTimeout is how long one call to a validator may take. It is then asked again.
	validatorTimeout = 30 * time.Second
	maxReason        = 512
)

// hookTransport follows no redirect and uses no proxy.
var hookTransport = &http.Transport{MaxIdleConnsPerHost: 32, IdleConnTimeout: time.Minute}

func isHookURL(target string) bool {
	u, err := url.Parse(target)
	return err == nil && u.Host != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// post returns the status of the reply, and up to maxReply bytes of it. Its errors do not have
// the URL, which may hold a password.
func post(ctx context.Context, target string, header http.Header, body []byte, maxReply int) (status int, reply []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return 0, nil, errors.New("its URL is not usable")
	}
	request.Header = header
	request.Header.Set("Content-Type", "application/octet-stream")
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	response, err := hookTransport.RoundTrip(request)
	if err != nil {
		return 0, nil, fmt.Errorf("the program behind it did not answer: %w", err)
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, int64(maxReply)))
	return response.StatusCode, reply, err
}

func describeAnswer(status int, reply []byte) error {
	return fmt.Errorf("the program behind it answered %d %s: %s", status, http.StatusText(status), text.Clip(string(bytes.TrimSpace(reply)), maxReason))
}

// forward answers requests by posting them to a URL.
func forward(service, target string, maxReply int) muster.Handler {
	return func(ctx context.Context, from peer.ID, body []byte) ([]byte, error) {
		header := http.Header{"Muster-From": {from.String()}, "Muster-Service": {url.PathEscape(service)}}
		// One byte over, so that the node refuses the reply and does not cut it.
		status, reply, err := post(ctx, target, header, body, maxReply+1)
		if err == nil && status/100 != 2 {
			return nil, describeAnswer(status, reply)
		}
		return reply, err
	}
}

// notAboutTheMessage is the statuses from 400 to 499 that a wrong URL, a wrong password or a
// proxy's limit brings about. To take one for a rejection would hide every message.
var notAboutTheMessage = []int{
	http.StatusUnauthorized, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusProxyAuthRequired, http.StatusRequestTimeout,
	http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusTooManyRequests,
}

// validatorAt judges messages by posting each to a URL.
func validatorAt(target string) func(context.Context, muster.Message) error {
	return func(ctx context.Context, m muster.Message) error {
		ctx, cancel := context.WithTimeout(ctx, validatorTimeout)
		defer cancel()
		header := http.Header{"Muster-From": {m.From.String()}, "Muster-Topic": {m.Topic}}
		if m.Seq != 0 {
			header.Set("Muster-Epoch", m.Epoch.String())
			header.Set("Muster-Seq", strconv.FormatUint(m.Seq, 10))
		}
		// The transport may still be sending when an early answer comes, and the node reuses Data.
		status, reply, err := post(ctx, target, header, slices.Clone(m.Data), 4*maxReason)
		switch {
		case err != nil, status/100 == 2:
			return err
		case status/100 == 4 && !slices.Contains(notAboutTheMessage, status):
			return fmt.Errorf("%w: %w", muster.ErrRejected, describeAnswer(status, reply))
		}
		return describeAnswer(status, reply)
	}
}
