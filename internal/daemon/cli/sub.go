package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/text"
)

var errEnough = errors.New("enough messages")

// subscriber prints a topic.
type subscriber struct {
	node              remote
	notes             *printer
	from, after, file string
	limit, printed    int
	cursor, saved     string
}

func unfollowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unfollow TOPIC", Short: "Stop following a topic, and delete this node's log of it", Args: takes(1, 1)}
	return withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		raw, err := node.Call(ctx, http.MethodDelete, client.TopicPath(args[0]), nil, nil)
		if err == nil && node.json {
			node.out.JSON(raw)
		}
		return err
	})
}

func subCommand() *cobra.Command {
	s := new(subscriber)
	cmd := &cobra.Command{
		SuggestFor: []string{"subscribe"},
		Use:        "sub TOPIC", Short: "Print a topic's messages, from the oldest retained", Args: takes(1, 1),
		Long: "Print each message's body and a newline, from the oldest retained. If the node restarts,\nsub resumes where it was. Gaps and late messages are reported on standard error.\n\n" +
			"--cursor-file moves once a message is written out. A program that must not skip one that\nwaited in its pipe should read --json, store each cursor itself, and resume with --after.",
		Example: "  muster sub orders --cursor-file orders.cursor >> orders.txt",
	}
	withNode(cmd, func(ctx context.Context, node remote, args []string) error {
		s.node, s.notes = node, newPrinter(cmd.ErrOrStderr())
		return s.run(ctx, args[0])
	})
	cmd.Flags().StringVar(&s.from, "from", "oldest", "where to start with no cursor: oldest or now")
	cmd.Flags().StringVar(&s.after, "after", "", "resume after this cursor")
	cmd.Flags().StringVar(&s.file, "cursor-file", "", "resume from the cursor in this file, and keep it up to date")
	cmd.Flags().IntVarP(&s.limit, "count", "n", 0, "exit after this many messages")
	return cmd
}

func (s *subscriber) run(ctx context.Context, topic string) error {
	if s.from != "oldest" && s.from != "now" {
		return usagef("--from %q: write oldest or now", s.from)
	}
	if s.file != "" {
		content, err := text.ReadFile(s.file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return usagef("--cursor-file: %w", err)
		}
		s.saved = strings.TrimSpace(content)
	}
	err := s.node.Follow(ctx, client.Subscription{
		Topic: topic, After: cmp.Or(s.after, s.saved), FromNow: s.from == "now", Line: s.print,
		Live: func(cursor string) error {
			s.cursor = cursor
			return s.commit()
		},
		Lost: func(error) { s.note("the node has gone away; waiting for it") },
	})
	if errors.Is(err, errEnough) || ctx.Err() != nil {
		err = nil
	}
	if _, refused := errors.AsType[*client.Error](err); refused && s.saved != "" && strings.Contains(err.Error(), "cursor") {
		err = fmt.Errorf("%w; it is in %s", err, s.file)
	}
	return cmp.Or(err, s.commit())
}

func (s *subscriber) print(line client.Line) error {
	switch {
	case s.node.json:
		s.node.out.JSON(line.Raw)
	case line.Type == "message":
		if line.Late {
			s.note(fmt.Sprintf("late: message %d from %s comes after later ones of that node", line.Seq, line.From))
		}
		s.node.out.Body(line.Data)
		s.node.out.Line()
	case line.Last == 0:
		s.note("gap: retention has dropped older messages")
	default:
		s.note(fmt.Sprintf("gap: messages %d to %d from %s are gone", line.First, line.Last, line.From))
	}
	s.cursor = line.Cursor
	if line.Type == "message" {
		s.printed++
		if s.printed == s.limit {
			return errEnough
		}
	}
	if line.More {
		return nil
	}
	return s.commit()
}

// commit saves the cursor only after the messages before it are out, so a crash
// can repeat some and never lose any.
func (s *subscriber) commit() error {
	if err := s.node.out.Flush(); err != nil || s.file == "" || s.cursor == "" || s.cursor == s.saved {
		return err
	}
	s.saved = s.cursor
	if err := atomicfile.Write(s.file, []byte(s.cursor+"\n")); err != nil {
		return fmt.Errorf("--cursor-file: %w", err)
	}
	return nil
}

func (s *subscriber) note(message string) {
	s.notes.Linef("muster: %s", message)
	_ = s.notes.Flush()
}
