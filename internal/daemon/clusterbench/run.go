package clusterbench

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/client"
)

// Plan is how much to publish.
type Plan struct{ Messages, Size int }

// Result is what a bench measured.
type Result struct {
	Followers int     `json:"followers"`
	Skipped   int     `json:"skipped"`
	PerSecond float64 `json:"messages_per_second"`
	Lost      uint64  `json:"lost"`
	// Median and P99 are of the time until every follower has confirmed one message.
	Median time.Duration `json:"confirmed_p50_ns"`
	P99    time.Duration `json:"confirmed_p99_ns"`
}

const (
	probes     = 200
	batchBytes = 1 << 20
	patience   = 10 * time.Second
)

type run struct {
	node      *client.Client
	topic     string
	self      peer.ID
	followers []peer.ID
	renewed   time.Time
}

// Run measures the cluster that a node belongs to, and cleans up.
func Run(ctx context.Context, node *client.Client, plan Plan) (result Result, err error) {
	r := &run{node: node, topic: prefix + rand.Text()}
	defer func() {
		for _, id := range append(r.followers, r.self) {
			_, _ = r.ask(context.WithoutCancel(ctx), id, true) // otherwise the lease ends it
		}
	}()
	if result.Skipped, err = r.enlist(ctx, plan); err != nil {
		return result, err
	}
	result.Followers = len(r.followers)

	line := append(bytes.Repeat([]byte("x"), plan.Size), '\n')
	times := make([]time.Duration, probes)
	for i := range times {
		start := time.Now()
		if err := r.publish(ctx, line, len(r.followers)); err != nil {
			return result, err
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	result.Median, result.P99 = times[probes/2], times[probes*99/100-1]

	perBatch := max(batchBytes/len(line), 1)
	body, start := bytes.Repeat(line, perBatch), time.Now()
	for left := plan.Messages; left > 0; left -= perBatch {
		if err := r.publish(ctx, body[:min(left, perBatch)*len(line)], 0); err != nil {
			return result, err
		}
	}
	for _, id := range r.followers {
		missed, err := r.await(ctx, id, uint64(probes+plan.Messages))
		if result.Lost += missed; err != nil {
			return result, err
		}
	}
	result.PerSecond = float64(plan.Messages) / time.Since(start).Seconds()
	return result, nil
}

func (r *run) enlist(ctx context.Context, plan Plan) (skipped int, err error) {
	status, err := r.node.Status(ctx)
	if err != nil {
		return 0, err
	}
	if r.self = status.ID; plan.Size > status.MaxMessageBytes {
		return 0, fmt.Errorf("--size is over the node's limit of %d bytes", status.MaxMessageBytes)
	}
	peers, err := r.node.Peers(ctx)
	if err == nil {
		_, err = r.ask(ctx, r.self, false)
	}
	for _, p := range peers {
		if err != nil || p.State != "connected" || p.Plain {
			continue
		}
		_, err = r.ask(ctx, p.ID, false)
		if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Code == "unknown-service" {
			skipped, err = skipped+1, nil
		} else {
			r.followers = append(r.followers, p.ID)
		}
	}
	if r.renewed = time.Now(); err == nil && len(r.followers) == 0 {
		err = errors.New("there is no connected peer that runs `muster run`, so there is nothing to measure; try `muster doctor`")
	}
	return skipped, err
}

func (r *run) ask(ctx context.Context, id peer.ID, stop bool) (tally, error) {
	body, _ := json.Marshal(order{r.topic, stop}) // never fails
	return client.Decode[tally](r.node.Request(ctx, id.String(), service, body, patience))
}

func (r *run) renew(ctx context.Context) error {
	if time.Since(r.renewed) < lease/3 {
		return nil
	}
	r.renewed = time.Now()
	for _, id := range append(slices.Clip(r.followers), r.self) {
		if _, err := r.ask(ctx, id, false); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) publish(ctx context.Context, lines []byte, acks int) error {
	_, err := r.node.Publish(ctx, client.Publication{Topic: r.topic, Body: lines, Split: "lines", Acks: acks})
	return errors.Join(err, r.renew(ctx))
}

// await waits until a follower has got through total messages, or stops moving.
func (r *run) await(ctx context.Context, id peer.ID, total uint64) (missed uint64, err error) {
	var last tally
	for moved := time.Now(); time.Since(moved) < patience; time.Sleep(2 * time.Millisecond) {
		t, err := r.ask(ctx, id, false)
		if err = errors.Join(err, r.renew(ctx)); err != nil || t.Read+t.Missed >= total {
			return t.Missed, err
		}
		if t != last {
			last, moved = t, time.Now()
		}
	}
	return 0, fmt.Errorf("%s stopped after %d of %d messages; try `muster doctor` there", id, last.Read, total)
}
