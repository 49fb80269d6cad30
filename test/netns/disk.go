//go:build linux

package netns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/muster/muster/internal/testkit"
)

// FIFREEZE and FITHAW, which are what fsfreeze calls.
const (
	freezeRequest = 0xC0045877
	thawRequest   = 0xC0045878
)

// Disk is an ext4 file system on a loop device. Its image has no name, and its device
// clears itself, so both go with the mount. Its methods are for the test's goroutine.
type Disk struct {
	// Dir is a folder on the disk.
	Dir string

	t      testing.TB
	home   string
	root   string
	image  *os.File // nil while nothing is mounted
	frozen bool
}

// NewDisk makes and mounts a disk. It takes up only as much room as is written.
func NewDisk(t testing.TB, size int64) *Disk {
	t.Helper()
	d := &Disk{t: t, home: t.TempDir()}
	d.root = filepath.Join(d.home, "mount")
	d.Dir = filepath.Join(d.root, "data")
	Check(t, os.Mkdir(d.root, 0o700))
	t.Cleanup(d.unmount)

	image := d.newImage()
	Check(t, image.Truncate(size))
	// No blocks are reserved for root, since the nodes run as root and must find the disk full.
	Cmd("mkfs.ext4", "-q", "-b", "4096", "-m", "0", "-N", "4096", "-E", "lazy_journal_init=1", pathOf(image)).Run(t)
	d.mount(image)
	Check(t, os.Mkdir(d.Dir, 0o700))
	d.Sync()
	return d
}

func (d *Disk) newImage() *os.File {
	image := Must(os.CreateTemp(d.home, "image"))
	Check(d.t, os.Remove(image.Name()))
	return image
}

// pathOf returns a path by which another program can open a file that has no name.
func pathOf(file *os.File) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()) }

func (d *Disk) mount(image *os.File) {
	d.t.Helper()
	// This is what `mount -o loop` does, but that needs an image with a name.
	device := attach(d.t, image)
	defer device.Close()
	Check(d.t, unix.Mount(device.Name(), d.root, "ext4", unix.MS_NOATIME, "noinit_itable"))
	d.image = image
}

// attach puts an image on a free loop device, which lets go of it once the device is
// neither open nor mounted.
func attach(t testing.TB, image *os.File) *os.File {
	t.Helper()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	Check(t, err)
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	var device *os.File
	// Another test may take the same free device first, and then this one is refused.
	Eventually(t, func() error {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return err
		}
		device, err = os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return err
		}
		err = unix.IoctlLoopConfigure(int(device.Fd()), &config)
		if err != nil {
			device.Close()
		}
		return err
	})
	return device
}

func (d *Disk) unmount() {
	if d.image == nil {
		return
	}
	d.Thaw()
	// A child that a parallel test has just forked may still have a file open here.
	Eventually(d.t, func() error { return unix.Unmount(d.root, 0) })
	d.image.Close()
	d.image = nil
}

// control does something to the file system. It goes by Dir, which is not there unless
// the disk is mounted.
func (d *Disk) control(do func(descriptor int) error) {
	d.t.Helper()
	folder, err := os.Open(d.Dir)
	Check(d.t, err)
	defer folder.Close()
	Check(d.t, do(int(folder.Fd())))
}

// Sync makes all that has been written survive a power cut.
func (d *Disk) Sync() { d.control(unix.Syncfs) }

// Freeze blocks every write until Thaw. The test itself must not write meanwhile.
func (d *Disk) Freeze() {
	d.t.Helper()
	Check(d.t, thawAtExit(d.Dir))
	// This process makes the call itself. A child could finish freezing after the guard had gone.
	d.control(func(descriptor int) error { return unix.IoctlSetInt(descriptor, freezeRequest, 0) })
	d.frozen = true
}

// Frozen reports whether writes block.
func (d *Disk) Frozen() bool { return d.frozen }

// Thaw ends a freeze, if there is one.
func (d *Disk) Thaw() {
	d.t.Helper()
	if d.frozen {
		d.control(func(descriptor int) error { return unix.IoctlSetInt(descriptor, thawRequest, 0) })
		d.frozen = false
	}
}

func (d *Disk) filler() string { return filepath.Join(d.root, "filler") }

// Fill takes every free block. It writes none of them, so the image does not grow.
func (d *Disk) Fill() {
	d.t.Helper()
	filler, err := os.OpenFile(d.filler(), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, unix.ENOSPC) {
		return
	}
	Check(d.t, err)
	defer filler.Close()
	size := Must(filler.Stat()).Size()
	for step := int64(1 << 30); step >= 4096; {
		err := unix.Fallocate(int(filler.Fd()), 0, size, step)
		switch {
		case err == nil:
			size += step
		case errors.Is(err, unix.ENOSPC):
			step /= 8
		case !errors.Is(err, unix.EINTR):
			d.t.Fatal(err)
		}
	}
}

// Free gives back what Fill took.
func (d *Disk) Free() { Check(d.t, os.RemoveAll(d.filler())) }

// CutPower drops all that the kernel has not yet written to the device. The
// processes that use the disk must have ended.
func (d *Disk) CutPower() {
	d.t.Helper()
	survivor := d.newImage()
	// The kernel goes on committing its journal. A copy that it wrote to midway would
	// mix two moments, which no real cut does, so such a copy is made again.
	Eventually(d.t, func() error {
		before, busy := d.writes()
		if busy {
			return errors.New("the device is being written to")
		}
		out, err := exec.Command("cp", "--sparse=always", pathOf(d.image), pathOf(survivor)).CombinedOutput()
		if err != nil {
			d.t.Fatalf("%s%v", out, err)
		}
		after, busy := d.writes()
		return Expect(after == before && !busy, "the device was written to during the copy")
	})
	d.unmount()
	d.mount(survivor)
}

// writes returns how many writes and discards the device has done, and whether any
// request is under way.
func (d *Disk) writes() (done string, busy bool) {
	d.t.Helper()
	var stat unix.Stat_t
	Check(d.t, unix.Stat(d.Dir, &stat))
	path := fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	fields := strings.Fields(string(Must(os.ReadFile(path))))
	writes, inFlight, discards := fields[4], fields[8], fields[11]
	// Mounting writes the superblock, so a count of 0 means that nothing is counted.
	Check(d.t, Expect(writes != "0", "%s counts no writes; turn on the device's queue/iostats", path))
	return writes + " " + discards, inFlight != "0"
}
