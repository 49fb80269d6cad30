package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/text"
)

// commitFor is above the time that a node takes to answer that its disk stalls.
const commitFor = 15 * time.Second

var errEnough = errors.New("enough messages")

// subscriber prints a topic.
type subscriber struct {
	node              remote
	notes             *printer
	from, after, file string
	limit, printed    int
	cursor, saved     string
	query             url.Values
	// handled is the last cursor of each topic that the named reader has yet to commit.
	handled map[string]string
}

func unfollowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unfollow TOPIC", Short: "Stop following a topic, and delete this node's log of it", Args: takes(1, 1)}
	cmd.Long = "Stop following a topic, and delete this node's copy of its messages, with the places of its\nnamed readers. Other nodes keep theirs. A message that only this node had is lost."
	cmd.Example = "  muster unfollow jobs.17"
	return withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		return node.done(node.Call(ctx, http.MethodDelete, client.TopicPath(args[0]), nil, nil))
	})
}

func subCommand() *cobra.Command {
	s := &subscriber{query: url.Values{}, handled: map[string]string{}}
	cmd := &cobra.Command{
		SuggestFor: []string{"subscribe"},
		Use:        "sub TOPIC", Short: "Print a topic's messages, from the oldest retained", Args: takes(1, 1),
		Long: "Print each message's body and a newline, from the oldest retained. If the node restarts,\nsub resumes where it was. Gaps and late messages are reported on standard error.\n\n" +
			"With --reader, the node keeps the place, so the next run goes on from there. TOPIC may then\nbe a pattern such as 'jobs.*'. --from, --since and --last count only while there is no place.\n\n" +
			"--reader and --cursor-file move once a message is written out. A program that must not skip one\nthat waited in its pipe should read --json, store each cursor itself, and resume with --after.",
		Example: "  muster sub orders --last 10 --until end\n  muster sub orders --since 5m\n  muster sub 'jobs.*' --reader worker --json",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		s.node, s.notes = node, newPrinter(cmd.ErrOrStderr())
		// The node checks these.
		for _, name := range []string{"since", "last", "until", "reader"} {
			if flag := cmd.Flag(name); flag.Changed {
				s.query.Set(name, flag.Value.String())
			}
		}
		ctx, cancel := untilOutputCloses(ctx)
		defer cancel()
		return s.run(ctx, args[0])
	})
	cmd.Flags().StringVar(&s.from, "from", "oldest", "where to start with no cursor: oldest or now")
	cmd.Flags().String("since", "", "start at this `time`: how long ago, such as 5m, or 2026-01-31T12:00:00Z")
	cmd.Flags().Int("last", 0, "start `N` messages before the end of this node's log")
	cmd.Flags().String("until", "", "with `end`, exit after the messages that the members in reach have now")
	cmd.Flags().String("reader", "", "resume from the place that the node keeps under this `name`")
	cmd.Flags().StringVar(&s.after, "after", "", "resume after this `cursor`")
	cmd.Flags().StringVar(&s.file, "cursor-file", "", "resume from the cursor in this `file`, and keep it up to date")
	cmd.Flags().IntVarP(&s.limit, "count", "n", 0, "exit after `N` messages")
	return cmd
}

func (s *subscriber) run(ctx context.Context, topic string) error {
	if s.from != "oldest" && s.from != "now" {
		return usagef("--from %q: write oldest or now", s.from)
	}
	if s.file != "" && s.query.Has("reader") {
		return usagef("--reader and --cursor-file each keep the place; give one of them")
	}
	if s.file != "" {
		content, err := text.ReadFile(s.file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return usagef("--cursor-file: %w", err)
		}
		s.saved = strings.TrimSpace(content)
	}
	err := s.node.Follow(ctx, client.Subscription{
		Topic: topic, After: cmp.Or(s.after, s.saved), FromNow: s.from == "now", Query: s.query,
		Line: func(line client.Line) error { return s.print(ctx, line) },
		// The node's place is where the new stream starts, so it must be up to date.
		Opening: func() error { return s.commitReader(ctx) },
		Live: func(cursor string) error {
			s.cursor = cursor
			return s.commit()
		},
		Lost: s.notes.NoteLost, Doubt: s.notes.Note,
	})
	isInterrupted := ctx.Err() != nil && !errors.Is(context.Cause(ctx), errOutputClosed)
	switch {
	case err == nil, errors.Is(err, errEnough):
		err = nil
	case isInterrupted && s.query.Has("until"):
		err = errors.New("interrupted before the end of the topic")
	case ctx.Err() != nil:
		err = nil
	}
	_, refused := errors.AsType[*client.Error](err)
	if refused && s.saved != "" && strings.Contains(err.Error(), "cursor") {
		err = fmt.Errorf("%w; it is in %s", err, s.file)
	}
	if failure := s.commit(); failure != nil || refused {
		// After a refusal the name may be another program's, whose place must be left alone.
		return cmp.Or(err, failure)
	}
	// An interrupt does not cut this short, but it does stop the retries.
	if failure := persist(ctx, client.Transient, func() error { return s.commitReader(ctx) }); failure != nil {
		return cmp.Or(err, fmt.Errorf("the reader's place is not stored, so its next run repeats some messages: %w", failure))
	}
	return err
}

func (s *subscriber) print(ctx context.Context, line client.Line) error {
	switch {
	case s.node.json:
		s.node.out.JSON(line.Raw)
	case line.Type == "message":
		if line.Late {
			s.notes.Note(fmt.Sprintf("late: message %d from %s comes after later ones of that node", line.Seq, line.From))
		}
		s.node.out.Body(line.Data)
		s.node.out.Line()
	case line.Last == 0:
		s.notes.Note("gap: retention has dropped older messages")
	default:
		s.notes.Note(fmt.Sprintf("gap: messages %d to %d from %s are gone", line.First, line.Last, line.From))
	}
	s.cursor = line.Cursor
	if s.query.Has("reader") {
		s.handled[line.Topic] = line.Cursor
	}
	if line.Type == "message" {
		s.printed++
		if s.printed == s.limit {
			return errEnough
		}
	}
	if line.More {
		return nil
	}
	if err := s.commit(); err != nil {
		return err
	}
	// If the node has gone, the stream breaks too, and this is tried again before it reopens.
	if err := s.commitReader(ctx); !client.Transient(err) {
		return err
	}
	return nil
}

// commitReader has the node store the places of the messages that have been written out.
func (s *subscriber) commitReader(ctx context.Context) error {
	if len(s.handled) == 0 {
		return nil
	}
	if err := s.node.out.Flush(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitFor)
	defer cancel()
	for topic, cursor := range s.handled {
		_, err := s.node.CommitReader(ctx, s.query.Get("reader"), topic, cursor)
		// A topic of a pattern may have been dropped since. If the place is wrong, the next read says so.
		if refusal, ok := errors.AsType[*client.Error](err); err != nil && (!ok || refusal.Code != "cursor") {
			return err
		}
		delete(s.handled, topic)
	}
	return nil
}

// commit saves the cursor only after the messages before it are out, so a crash
// can repeat some and never lose any.
func (s *subscriber) commit() error {
	if err := s.node.out.Flush(); err != nil || s.file == "" || s.cursor == "" || s.cursor == s.saved {
		return err
	}
	s.saved = s.cursor
	err := atomicfile.Write(s.file, []byte(s.cursor+"\n"))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("--cursor-file: there is no folder %s; make it first", filepath.Dir(s.file))
	}
	if err != nil {
		return fmt.Errorf("--cursor-file: %w", err)
	}
	return nil
}
