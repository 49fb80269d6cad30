//go:build unix

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/client"
	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/rig"
)

const allTopics = 1024

// withFewDescriptors gives the node a hard limit, which Go cannot raise.
func withFewDescriptors(n *rig.Node) *rig.Node {
	n.Command = append([]string{"sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh"}, n.Command...)
	return n
}

func forEachTopic(t *testing.T, do func(topic string) error) {
	t.Helper()
	var group errgroup.Group
	group.SetLimit(64)
	for i := range allTopics {
		group.Go(func() error { return do(fmt.Sprint("t", i)) })
	}
	Check(t, group.Wait())
}

func publishToEachTopic(t *testing.T, n *rig.Node, number int) {
	t.Helper()
	forEachTopic(t, func(topic string) error {
		_, err := n.API.Publish(Context(t), client.Publication{Topic: topic, Body: []byte(strconv.Itoa(number))})
		return err
	})
}

// readEachTopic expects the numbers from 0 up to count, in order.
func readEachTopic(t *testing.T, n *rig.Node, count int) {
	t.Helper()
	errDone := errors.New("done")
	forEachTopic(t, func(topic string) error {
		next := 0
		err := n.API.Follow(Context(t), client.Subscription{Topic: topic, Line: func(line client.Line) error {
			if string(line.Data) != strconv.Itoa(next) {
				return fmt.Errorf("got %s, want message %d", line.Raw, next)
			}
			next++
			if next == count {
				return errDone
			}
			return nil
		}})
		return Expect(errors.Is(err, errDone), "%s at %s: %v", topic, n.Name, err)
	})
}

func TestEveryTopicWorksWithin1024Descriptors(t *testing.T) {
	const rounds = 8
	a := withFewDescriptors(rig.New(t, "a")).Up()
	b := withFewDescriptors(rig.New(t, "b", "--seed", a.Listen)).Up()
	publishToEachTopic(t, a, 0)
	readEachTopic(t, b, 1)

	// Each of these readers takes a descriptor too.
	for i := range 505 {
		stream, err := a.API.Open(t.Context(), http.MethodGet, client.TopicPath(fmt.Sprint("t", i)), nil, nil)
		Check(t, err)
		defer stream.Body.Close()
	}

	// Rounds in quick succession make every log busy at once.
	for number := 1; number < rounds; number++ {
		publishToEachTopic(t, a, number)
	}
	readEachTopic(t, b, rounds)

	// After a restart, every log is opened, and then catches up, at once.
	b.Kill()
	publishToEachTopic(t, a, rounds)
	Check(t, a.Stop())
	a.Up()
	b.Up()
	readEachTopic(t, a, rounds+1)
	readEachTopic(t, b, rounds+1)
	for _, n := range []*rig.Node{a, b} {
		Lacks(t, n.Log()+fmt.Sprint(n.Status().Warnings), "too many open files")
	}
}
