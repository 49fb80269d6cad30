package httpapi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/framing"
)

const (
	// streamsBudget bounds the memory of the bodies that are published as they arrive.
	// Each is charged for two of the largest messages, and for minStreamCharge at least.
	streamsBudget   = 256 << 20
	minStreamCharge = 1 << 20
	streamBuffer    = 64 << 10
	// checkStreamEvery bounds how long a client that sends nothing more is unaware of a failed write.
	checkStreamEvery = time.Second
)

// publishStream publishes each message of a body as it arrives. The body may be of any size, and
// pause for any time. However it ends, the receipt counts the messages that are in the log.
func (s *Server) publishStream(w http.ResponseWriter, r *http.Request, p publication) {
	control := http.NewResponseController(w)
	// Without this, net/http would read on in the body before it sent an early reply.
	_ = control.EnableFullDuplex()
	receipt, err := s.receiveStream(control, r, p)
	if err != nil {
		w.Header().Set("Connection", "close")
	}
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	replyWithReceipt(w, receipt, err)

	// To close with bytes unread resets the connection, and the client would lose the reply.
	isInvited := receipt.Count > 0 || r.Header.Get("Expect") == ""
	if err != nil && isInvited && control.Flush() == nil {
		(&upload{body: r.Body, control: control}).discard()
	}
}

func (s *Server) receiveStream(control *http.ResponseController, r *http.Request, p publication) (muster.Receipt, error) {
	none := muster.Receipt{From: s.node.ID()}
	charge := int64(max(2*s.maxBody, minStreamCharge))
	if !s.streams.TryAcquire(charge) {
		return none, problem{http.StatusServiceUnavailable, "busy", "too many streams are publishing at once; end some, or send batches"}
	}
	defer s.streams.Release(charge)
	publisher, err := s.node.NewPublisher(r.PathValue("topic"), p.options...)
	if err != nil {
		return none, err
	}

	_ = control.SetReadDeadline(time.Time{})
	sent := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if s.awaitInterruption(r.Context(), publisher, sent) {
			_ = control.SetReadDeadline(time.Now())
		}
	})
	sendErr := s.sendEach(r.Context(), publisher, r.Body, p.split)
	close(sent)
	watcher.Wait()

	flushErr := flush(context.WithoutCancel(r.Context()), publisher, p.timeout)
	switch {
	case sendErr == nil || hasFailed(flushErr):
		return publisher.Receipt(), flushErr
	case flushErr == nil:
		return publisher.Receipt(), sendErr
	}
	// A client that saw only the missing acks would think that all of its body was published.
	both := *classify(sendErr)
	both.Message += "; as to those before it, " + flushErr.Error()
	return publisher.Receipt(), both
}

// awaitInterruption reports whether the reading of a body must end before the body does.
func (s *Server) awaitInterruption(ctx context.Context, publisher *muster.Publisher, sent <-chan struct{}) bool {
	expired, cancel := context.WithCancel(ctx)
	cancel()
	check := time.NewTicker(checkStreamEvery)
	defer check.Stop()
	for {
		select {
		case <-sent:
			return false
		case <-s.closing.Done():
			return true
		case <-ctx.Done():
			return true
		case <-check.C:
			if hasFailed(publisher.Flush(expired)) {
				return true
			}
		}
	}
}

func hasFailed(err error) bool {
	_, failed := errors.AsType[*muster.PublisherError](err)
	return failed
}

// flush waits for acks and disks up to the timeout, but for the log as long as that takes. What has
// been taken is written even if the client has gone, so an earlier count would be too low.
func flush(ctx context.Context, publisher *muster.Publisher, timeout time.Duration) error {
	for {
		limited, cancel := context.WithTimeout(ctx, timeout)
		err := publisher.Flush(limited)
		cancel()
		isWriting := errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, muster.ErrUnconfirmed) && !hasFailed(err)
		if !isWriting {
			return err
		}
	}
}

func (s *Server) sendEach(ctx context.Context, publisher *muster.Publisher, body io.Reader, split framing.Split) error {
	in := bufio.NewScanner(body)
	limit := split.MaxFrame(s.maxBody)
	in.Buffer(make([]byte, min(streamBuffer, limit)), limit)
	in.Split(func(data []byte, atEnd bool) (int, []byte, error) {
		// A scanner takes a body that broke off for one that ended, and its last line for a whole one.
		return split.Next(data, atEnd && in.Err() == nil)
	})
	number := 1
	for ; in.Scan(); number++ {
		if err := publisher.Send(ctx, in.Bytes()); err != nil {
			return fmt.Errorf("at message %d: %w", number, err)
		}
	}
	switch err := in.Err(); {
	case err == nil:
		return nil
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("at message %d: %w: the limit is %d bytes, which is --max-message-bytes", number, muster.ErrTooLarge, s.maxBody)
	case errors.Is(err, framing.ErrMalformed):
		return invalid("message %d %v", number, err)
	case s.closing.Err() != nil:
		return muster.ErrClosed
	}
	return problem{http.StatusRequestTimeout, "incomplete-body", "the body broke off, or its token was withdrawn; count says how many messages are published"}
}
