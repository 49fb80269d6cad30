package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/muster/muster/internal/client"
)

const redrawEvery = 100 * time.Millisecond

// progressBar shows a transfer on one line of a terminal. Anywhere else it shows only notes.
type progressBar struct {
	out   *printer
	width int // of the terminal, or 0 for no bar
	// ending is shown in place of the rate once all the bytes have moved.
	ending string

	mu             sync.Mutex
	began, drawnAt time.Time
	isShown, ended bool
}

func newProgressBar(to io.Writer, ending string) *progressBar {
	b := &progressBar{out: newPrinter(to), ending: ending, began: time.Now()}
	if b.out.terminal && os.Getenv("TERM") != "dumb" {
		width, _, _ := term.GetSize(int(to.(*os.File).Fd())) // one that does not tell gets the usual
		b.width = cmp.Or(max(width, 0), 80)
	}
	return b
}

func (b *progressBar) progress() client.Progress {
	return client.Progress{Moved: b.draw, Lost: b.noteLost}
}

func (b *progressBar) draw(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.width == 0 || b.ended || done != total && time.Since(b.drawnAt) < redrawEvery {
		return
	}
	b.drawnAt = time.Now()
	b.isShown = true
	b.show(progressLine(done, total, time.Since(b.began), b.ending, b.width-1))
}

// progressLine returns a line of at most width columns. A total below 0 is unknown.
func progressLine(done, total int64, elapsed time.Duration, ending string, width int) string {
	rate := float64(done) / max(elapsed.Seconds(), 0.001)
	line := fmt.Sprintf("%s  %s/s", size(done), size(int64(rate)))
	if total > 0 {
		rest := ending
		if done < total {
			left := time.Duration(min(float64(total-done)/max(rate, 1), 1e8) * float64(time.Second))
			rest = fmt.Sprintf("%s/s  %s left", size(int64(rate)), span(left))
		}
		const cells = 20
		filled := int(min(done, total) * cells / total)
		line = fmt.Sprintf("[%s%s] %3d%%  %s of %s  %s", strings.Repeat("=", filled), strings.Repeat(" ", cells-filled), done*100/total, size(done), size(total), rest)
	}
	return line[:min(len(line), width)]
}

func (b *progressBar) show(line string) {
	_, _ = b.out.WriteString("\r" + line + "\x1b[K")
	_ = b.out.Flush() // there is nowhere else to report that
}

func (b *progressBar) erase() {
	if b.isShown {
		b.isShown = false
		b.show("")
	}
}

func (b *progressBar) noteLost(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.erase()
	b.out.Note(cause.Error() + "; trying again")
}

// end takes the bar off the screen for good.
func (b *progressBar) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
	b.erase()
}
