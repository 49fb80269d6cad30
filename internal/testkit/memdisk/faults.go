package memdisk

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
)

// Kill ends the process that has the disk mounted. The page cache stays.
func (d *Disk) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mount++
	d.open = 0
}

// CutPower is Kill, and loses what was not synced. With a source of randomness, each
// page, size and name that was not synced may have reached the medium all the same,
// in any order.
func (d *Disk) CutPower(r *rand.Rand) {
	d.Kill()
	d.mu.Lock()
	defer d.mu.Unlock()
	luck := 0.0
	if r != nil {
		luck = []float64{0, 0.5, 0.9}[r.IntN(3)]
	}
	d.root.cutPower(func() bool { return luck > 0 && r.Float64() < luck })
}

func (n *inode) cutPower(survives func() bool) {
	if n.names == nil {
		if len(n.durable) != len(n.data) && survives() {
			n.durable = resized(n.durable, len(n.data))
		}
		for _, page := range slices.Sorted(maps.Keys(n.dirty)) {
			if survives() {
				n.writeBack(page)
			}
		}
		n.data = slices.Clone(n.durable)
		n.dirty = nil
		return
	}

	all := maps.Clone(n.names)
	maps.Copy(all, n.durableNames)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if n.names[name] != n.durableNames[name] && survives() {
			n.durableNames[name] = n.names[name]
		}
		if child := n.durableNames[name]; child != nil {
			child.cutPower(survives)
		} else {
			delete(n.durableNames, name)
		}
	}
	n.names = maps.Clone(n.durableNames)
}

// Fill leaves room for only so many more bytes, and Free ends that.
func (d *Disk) Fill(room int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = max(d.used()+room, 1)
}

// Free undoes Fill.
func (d *Disk) Free() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = 0
}

func (d *Disk) used() (total int) {
	d.root.walk("/", false, func(_ string, n *inode) { total += len(n.data) })
	return total
}

// walk visits each file, by the names that programs see or by the durable ones.
func (n *inode) walk(at string, durable bool, visit func(path string, n *inode)) {
	if n.names == nil {
		visit(at, n)
		return
	}
	names := n.names
	if durable {
		names = n.durableNames
	}
	for name, child := range names {
		child.walk(path.Join(at, name), durable, visit)
	}
}

// Files returns the path of each file, in order.
func (d *Disk) Files() (paths []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.root.walk("/", false, func(path string, _ *inode) { paths = append(paths, path) })
	slices.Sort(paths)
	return paths
}

// Content returns a copy of a file.
func (d *Disk) Content(path string) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.find(path).data)
}

// Has reports whether any file holds some bytes. If durable, they must be such that
// no power cut could take them.
func (d *Disk) Has(part []byte, durable bool) (found bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.root.walk("/", durable, func(_ string, n *inode) {
		data := n.data
		if durable {
			data = n.durable
		}
		found = found || bytes.Contains(data, part)
	})
	return found
}

// Flip flips one bit of a file, counted round and round it.
func (d *Disk) Flip(path string, bit int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.find(path)
	if len(n.data) == 0 {
		return
	}
	at := bit / 8 % len(n.data)
	n.data[at] ^= 1 << (bit % 8)
	if at < len(n.durable) {
		n.durable[at] ^= 1 << (bit % 8)
	}
}

// Shorten cuts a file to a size, for good.
func (d *Disk) Shorten(path string, size int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := d.find(path)
	n.data = n.data[:size]
	n.durable = n.durable[:min(size, len(n.durable))]
}

// Replace puts a copy of a file in its place, as rsync does.
func (d *Disk) Replace(file string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir, old := d.find(path.Dir(file)), d.find(file)
	copied := &inode{data: slices.Clone(old.data), durable: slices.Clone(old.data), modified: old.modified}
	dir.names[path.Base(file)] = copied
	dir.durableNames[path.Base(file)] = copied
}

// Lose removes a file, for good.
func (d *Disk) Lose(file string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	dir := d.find(path.Dir(file))
	delete(dir.names, path.Base(file))
	delete(dir.durableNames, path.Base(file))
}
