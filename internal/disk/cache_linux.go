package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Uncache tells the system that a range of a file will not be needed again soon. It starts to write
// what has changed there, and frees the rest from the page cache. That is only advice, so it cannot fail.
func Uncache(file File, offset, length int64) {
	if f, ok := file.(*os.File); ok {
		_ = unix.Fadvise(int(f.Fd()), offset, length, unix.FADV_DONTNEED)
	}
}
