package muster_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster"
	. "github.com/muster/muster/internal/testkit"
)

var (
	fixturePath   = flag.String("write-fixture", "", "write a data folder in today's format to this path, for testdata")
	documentsPath = flag.String("write-documents", "", "the same, for a folder with documents")
	fixtureBodies = numbered(1, 30, 100)
)

// writeFixture makes a folder with one of everything that is stored.
func writeFixture(t *testing.T, path string) {
	a := plan(t, "a").with(func(c *muster.Config) {
		c.Key, c.DataDir, c.RetainBytes, c.PlainTopics = nil, path, 12<<10, []string{"plain"}
		c.Validator = func(m muster.Message) error { return Expect(string(m.Data) != "rejected", "no") }
	}).start()
	b := plan(t, "b", a.address()).with(func(c *muster.Config) { c.RetainBytes = 32 << 10 }).start()
	b.publish("t", fixtureBodies[0])
	cursor := a.read("t").expect(fixtureBodies[0])
	b.publish("t", fixtureBodies[1:]...)
	Eventually(t, func() error { return Expect(a.topic("t").Received == 30, "not yet") })
	Must(a.Publish(t.Context(), "t", []byte("own"), muster.IdempotencyKey("key")))
	a.trimmedTo(12 << 10)
	a.publish("plain", "bare")

	b.publish("notes", strings.Repeat("x", 64<<10))
	Must(b.PublishBatch(t.Context(), "notes", [][]byte{[]byte("rejected"), []byte("kept")}))
	Eventually(t, func() error { return Expect(b.topic("notes").Retained == 2, "the first is still there") })
	Equal(t, a.read("notes").accountFor(1, 1), 1)
	Eventually(t, func() error { return Expect(a.topic("notes").Received == 2, "not yet") })
	Check(t, os.WriteFile(path+".txt", fmt.Appendln(nil, a.stop().ID(), cursor), 0o600))
}

// TestEveryStoredFormatOpens opens a folder from each format that was ever released.
func TestEveryStoredFormatOpens(t *testing.T) {
	t.Parallel()
	if *fixturePath != "" {
		writeFixture(t, *fixturePath)
	}
	notes := Must(filepath.Glob("testdata/format-*.txt"))
	Equal(t, len(notes) > 0, true)
	for _, note := range notes {
		var id, text string
		var cursor muster.Cursor
		Must(fmt.Sscan(string(Must(os.ReadFile(note))), &id, &text))
		Check(t, cursor.UnmarshalText([]byte(text)))
		a := plan(t, "a").with(func(c *muster.Config) {
			c.Key, c.DataDir, c.PlainTopics = nil, copyFolder(t, strings.TrimSuffix(note, ".txt")), []string{"plain"}
		}).start()
		Equal(t, a.ID().String(), id)
		Equal(t, a.peer(ID("b")).Name, "b")
		r := a.read("t", muster.After(cursor))
		missed := r.accountFor(2, 29)
		Equal(t, missed > 0 && missed < 28, true)
		r.expect(fixtureBodies[29], "own")
		Must(a.Publish(t.Context(), "t", []byte("again"), muster.IdempotencyKey("key")))
		a.publish("t", "new")
		r.expect("new")
		a.read("plain").expect("bare")
		r = a.read("notes")
		Equal(t, r.accountFor(1, 1), 1)
		r.expect("kept")
		Lacks(t, fmt.Sprint(a.Status().Warnings), "damaged")
	}
}

func TestStoredDocumentsOpen(t *testing.T) {
	t.Parallel()
	// The folder was written on this day, and its documents last a month.
	then := time.Until(time.Date(2026, time.December, 29, 0, 0, 0, 0, time.UTC))
	kept, removed := bytes.Repeat([]byte("a document\n"), 12_000), []byte("removed")
	if *documentsPath != "" {
		a := plan(t, "a").with(func(c *muster.Config) { c.DataDir = *documentsPath }).later(then).start()
		a.put(kept, muster.For(ID("b")))
		Must(a.RemoveDocument(t.Context(), a.put(removed).Hash))
		a.stop()
	}
	a := plan(t, "a").with(func(c *muster.Config) { c.DataDir = copyFolder(t, "testdata/documents-1") }).later(then).start()
	a.gets(kept)
	list := Must(a.Documents(t.Context()))
	Equal(t, len(list), 1)
	Equal(t, fmt.Sprint(list[0].Holders, list[0].For), fmt.Sprint([]any{ID("a")}, []any{ID("b")}))
}
