package logqueue

import "io"

// output writes lines, and accounts for those that the reader did not get. A write
// that fails can only be reported to the same output, once it works again.
type output struct {
	to     io.Writer
	notice func(dropped int) []byte
	lost   loss
	// torn is set if a write failed in the middle of a line, as on a full disk.
	torn bool
}

// deliver writes lines, and then tells of the overflow that came after them.
func (o *output) deliver(lines []line, overflow loss) {
	for _, l := range lines {
		written := o.catchUp() && o.write(l.text)
		if !written {
			o.lost.add(l)
		}
	}
	o.lost.lines += overflow.lines
	if overflow.state != nil {
		o.lost.state = overflow.state
	}
	o.catchUp()
}

func (o *output) owes() bool { return o.lost.lines > 0 || o.lost.state != nil }

// catchUp writes the notice and the newest state after a loss. It reports whether
// nothing is owed any more.
func (o *output) catchUp() bool {
	if o.lost.lines > 0 {
		if !o.write(o.notice(o.lost.lines)) {
			return false
		}
		o.lost.lines = 0
	}
	if o.lost.state != nil {
		if !o.write(o.lost.state) {
			return false
		}
		o.lost.state = nil
	}
	return true
}

func (o *output) write(text []byte) bool {
	if o.torn {
		text = append([]byte{'\n'}, text...)
	}
	n, err := o.to.Write(text)
	if n > 0 {
		o.torn = text[n-1] != '\n'
	}
	return err == nil
}
