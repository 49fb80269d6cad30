//go:build lab && linux

package lab

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	. "github.com/muster/muster/internal/testkit"
	"github.com/muster/muster/test/lab/promise"
	"github.com/muster/muster/test/netns"
)

// onDisks moves each node's data folder to a disk of its own. The nodes must not have started.
func (s *site) onDisks(size int64) *site {
	for _, n := range s.nodes {
		n.disk = netns.NewDisk(s.t, size)
		n.Command[slices.Index(n.Command, n.dir)] = n.disk.Dir
		n.dir = n.disk.Dir
		// Cleanups run last first, so the node ends before its disk is unmounted.
		s.t.Cleanup(func() { killAll(n) })
	}
	return s
}

// killAll kills nodes at the same moment, and thaws their disks: a process that waits
// for a frozen disk dies only then.
func killAll(nodes ...*node) {
	for _, n := range nodes {
		if n.launched {
			_ = n.Signal(syscall.SIGKILL) // it may have ended already
		}
	}
	for _, n := range nodes {
		n.disk.Thaw()
		n.Kill()
	}
}

// topicFiles returns the files of the node's topic that are not empty, by name.
func (n *node) topicFiles() []string {
	var files []string
	for _, path := range Must(filepath.Glob(n.dir + "/topics/*/*")) {
		info, err := os.Stat(path)
		if err == nil && info.Size() > 0 {
			files = append(files, path)
		}
	}
	return files
}

// bodiesOnDisk returns the messages in the files of a node that is down, in order.
func (n *node) bodiesOnDisk() []int {
	var patched, logged []int
	for _, path := range n.topicFiles() {
		found := promise.Find(Must(os.ReadFile(path)))
		if filepath.Ext(path) == ".log" {
			logged = append(logged, found...)
		} else {
			patched = append(patched, found...)
		}
	}
	return append(patched, logged...)
}

// flipBit flips one bit in any file of the topic, and says which.
func (n *node) flipBit(random *rand.Rand) (string, error) {
	files := n.topicFiles()
	if len(files) == 0 {
		return "", fs.ErrNotExist
	}
	// The running node may have replaced the file by now.
	return flipBitIn(files[random.IntN(len(files))], random)
}

func flipBitIn(path string, random *rand.Rand) (string, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	size := Must(file.Stat()).Size()
	reach := size
	if random.IntN(2) == 0 {
		// The end is where the cursors point, and what the peers may not have yet.
		reach = min(size, 4096)
	}
	offset := size - 1 - random.Int64N(max(reach, 1))
	bit := random.IntN(8)
	value := make([]byte, 1)
	_, err = file.ReadAt(value, offset)
	if err != nil {
		return "", err
	}
	value[0] ^= 1 << bit
	_, err = file.WriteAt(value, offset)
	return fmt.Sprintf("bit %d of byte %d of %d in %s", bit, offset, size, filepath.Base(file.Name())), err
}
