package muster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/muster/muster/internal/topics/topic"
)

// The pause before a validator that has failed is asked again doubles between these.
const (
	firstValidatorRetry = 50 * time.Millisecond
	maxValidatorRetry   = time.Second
)

// validate asks the validator of the Config, and then that of the topic's rule. Its error wraps
// that of ctx if there is no answer by then. Any other is a rejection.
func (n *Node) validate(ctx context.Context, m Message) error {
	if err := n.askConfigValidator(m); err != nil {
		return err
	}
	var failure error
	defer func() {
		if failure != nil {
			n.validators.end(m.Topic)
		}
	}()
	for retry := firstValidatorRetry; ; retry = min(2*retry, maxValidatorRetry) {
		// A reload may have mended the rule meanwhile, or taken it away.
		validator := n.live.Load().ruleOf(m.Topic).Validator
		if validator == nil {
			return nil
		}
		err := guarded(func() error { return validator(ctx, m) })
		if err == nil || errors.Is(err, ErrRejected) {
			return err
		}
		if ctx.Err() == nil || failure == nil {
			n.validators.note(m.Topic, err, failure == nil)
			failure = err
		}
		pause(ctx, retry)
		if ctx.Err() != nil {
			return &unansweredError{m.Topic, failure, ctx.Err()}
		}
	}
}

type unansweredError struct {
	topic       string
	failure, of error
}

func (e *unansweredError) Error() string {
	return fmt.Sprintf("the validator of topic %s has given no answer, so nothing is published: %v", e.topic, e.failure)
}

func (e *unansweredError) Unwrap() error { return e.of }

func (n *Node) askConfigValidator(m Message) error {
	if n.cfg.Validator == nil {
		return nil
	}
	return guarded(func() error { return n.cfg.Validator(m) })
}

// guarded keeps a peer's message from taking the node down through a validator.
func guarded(ask func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return ask()
}

// validateOwn is validate for messages that this node is about to publish.
func (n *Node) validateOwn(ctx context.Context, name string, messages [][]byte) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.running, cancel)()
	for _, data := range messages {
		err := n.validate(ctx, Message{Topic: name, From: n.id, Time: time.Now(), Data: data})
		_, unanswered := errors.AsType[*unansweredError](err)
		switch {
		case err == nil:
		case unanswered && n.running.Err() != nil:
			return ErrClosed
		case unanswered, errors.Is(err, ErrRejected):
			return err
		default:
			return fmt.Errorf("%w: %w", ErrRejected, err)
		}
	}
	return nil
}

func (n *Node) plainValidator() func(topic.Message) error {
	if n.cfg.Validator == nil {
		return nil
	}
	return func(m topic.Message) error { return n.askConfigValidator(publicMessage(m)) }
}

// validators is the topics whose validators are failing.
type validators struct {
	mu      sync.Mutex
	failure map[string]error
	waiting map[string]int // messages that wait for each
}

func (v *validators) note(name string, err error, isFirst bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.failure == nil {
		v.failure, v.waiting = map[string]error{}, map[string]int{}
	}
	v.failure[name] = err
	if isFirst {
		v.waiting[name]++
	}
}

func (v *validators) end(name string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.waiting[name]--
	if v.waiting[name] == 0 {
		delete(v.waiting, name)
		delete(v.failure, name)
	}
}

func (v *validators) failing() map[string]error {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(v.failure)
}
