package cli

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"

	"github.com/muster/muster/internal/client"
	"github.com/muster/muster/internal/text"
)

// printer writes for a person. Nothing that goes through it can act on a terminal.
type printer struct {
	*bufio.Writer
	terminal, colour bool
}

func newPrinter(w io.Writer) *printer {
	f, isFile := w.(*os.File)
	terminal := isFile && term.IsTerminal(int(f.Fd()))
	return &printer{bufio.NewWriterSize(w, 64<<10), terminal, terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// tone is an ANSI colour, or none.
type tone string

const (
	good  tone = "32"
	wary  tone = "33"
	wrong tone = "31"
	faint tone = "2"
	bold  tone = "1"
)

// cell is a piece of text in one tone.
type cell struct {
	text string
	tone tone
}

func plain(s string) cell { return cell{text: s} }

func number[N int | uint64](n N) cell { return plain(fmt.Sprint(n)) }

func state(s string) cell {
	return cell{s, map[string]tone{
		"connected": good, "alive": good, "dialing": wary, "waiting": wary, "left": wary,
		"failed": wrong, "rejected": wrong, "self": faint, "idle": faint, "known": faint,
	}[s]}
}

func (p *printer) paint(c cell) string {
	if s := text.Printable(c.text); !p.colour || c.tone == "" || s == "" {
		return s
	}
	return "\x1b[" + string(c.tone) + "m" + text.Printable(c.text) + "\x1b[0m"
}

// Line prints cells side by side.
func (p *printer) Line(cells ...cell) {
	for _, c := range cells {
		_, _ = p.WriteString(p.paint(c)) // Flush reports it
	}
	_ = p.WriteByte('\n')
}

// Linef prints one line of plain text.
func (p *printer) Linef(format string, args ...any) { p.Line(plain(fmt.Sprintf(format, args...))) }

// JSON prints JSON as it came. On a terminal, it escapes what JSON need not.
func (p *printer) JSON(raw []byte) {
	for _, r := range string(bytes.TrimSpace(raw)) {
		if p.terminal && r > '~' && r <= 0xffff && !unicode.IsGraphic(r) {
			fmt.Fprintf(p, `\u%04x`, r)
		} else {
			_, _ = p.WriteRune(r)
		}
	}
	_ = p.WriteByte('\n')
}

// Body prints a message: as it is into a pipe, and harmless on a terminal.
func (p *printer) Body(data []byte) {
	if !p.terminal {
		_, _ = p.Write(data)
		return
	}
	for i, line := range strings.Split(string(data), "\n") {
		if i > 0 {
			_ = p.WriteByte('\n')
		}
		_, _ = p.WriteString(text.Printable(strings.ReplaceAll(line, "\t", "    ")))
	}
}

// WholeBody is Body for a command's only output. On a terminal, it ends the line.
func (p *printer) WholeBody(data []byte) {
	p.Body(data)
	if p.terminal && !bytes.HasSuffix(data, []byte("\n")) {
		p.Line()
	}
}

// Note prints a remark at once. It is for a printer on standard error.
func (p *printer) Note(message string) {
	p.Linef("muster: %s", message)
	_ = p.Flush() // there is nowhere else to report that
}

// NoteLost says that a stream from the node has broken, and will be opened again.
func (p *printer) NoteLost(cause error) {
	if client.FromGateway(cause) {
		p.Note(cause.Error() + "; waiting for it")
		return
	}
	p.Note("the node has gone away; waiting for it")
}

// Table prints rows in columns, under headings that spaces separate.
func (p *printer) Table(headings string, rows [][]cell) {
	if headings != "" {
		var head []cell
		for heading := range strings.FieldsSeq(headings) {
			head = append(head, cell{heading, bold})
		}
		rows = append([][]cell{head}, rows...)
	}
	var widths []int
	for _, row := range rows {
		for i, c := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], columns(c.text))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, c := range row {
			line.WriteString(p.paint(c) + strings.Repeat(" ", widths[i]-columns(c.text)+2))
		}
		_, _ = p.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
}

// columns returns how wide s is on a terminal.
func columns(s string) (n int) {
	for _, r := range text.Printable(s) {
		switch kind := width.LookupRune(r).Kind(); {
		case unicode.Is(unicode.Mn, r):
		case kind == width.EastAsianWide, kind == width.EastAsianFullwidth:
			n += 2
		default:
			n++
		}
	}
	return n
}

func span(d time.Duration) string {
	switch d = max(d, 0); {
	case d < 10*time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%.0fs", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0fm", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0fh", d.Hours())
	}
	return fmt.Sprintf("%.0fd", d.Hours()/24)
}

func size(bytes int64) string {
	value, unit := float64(bytes)/(1<<10), 0
	for ; value >= 1<<10 && unit < 3; unit++ {
		value /= 1 << 10
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGT"[unit])
}
