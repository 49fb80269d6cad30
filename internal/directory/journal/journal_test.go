package journal

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/disk"
	. "github.com/muster/muster/internal/testkit"
)

func newFile(t *testing.T, bodies ...string) (Journal, []byte) {
	j := Journal{FS: disk.OS{}, Path: filepath.Join(t.TempDir(), "directory", "j"), MaxBody: 100}
	size := Must(j.Rewrite(nil))
	for _, body := range bodies {
		size = Must(j.Append(size, [][]byte{[]byte(body)}))
	}
	return j, Must(os.ReadFile(j.Path))
}

func load(t *testing.T, j Journal, content []byte) (string, Found) {
	Check(t, os.WriteFile(j.Path, content, 0o600))
	var bodies []string
	found := Must(j.Load(func(body []byte) { bodies = append(bodies, string(body)) }))
	return strings.Join(bodies, " "), found
}

func TestAWriteThatWasCutShortIsNoDamage(t *testing.T) {
	j, whole := newFile(t, "one", "two")
	for size := Overhead + 4; size < len(whole); size++ {
		got, found := load(t, j, whole[:size])
		Equal(t, got, "one")
		Equal(t, found, Found{Size: int64(size)})
	}
}

func TestDamageCostsOnlyItsEntry(t *testing.T) {
	j, whole := newFile(t, "one", "two", "six")
	const entry = Overhead + 3
	for bit := range 8 * entry {
		damaged := slices.Clone(whole)
		damaged[entry+bit/8] ^= 1 << (bit % 8)
		got, found := load(t, j, damaged)
		Equal(t, got, "one six")
		Equal(t, found.Damaged, entry)
	}
}

func TestAJournalWithinAValueIsNotTakenForEntries(t *testing.T) {
	_, inner := newFile(t, "forged")
	j, whole := newFile(t, string(inner), "two")
	whole[0] ^= 1
	got, _ := load(t, j, whole)
	Equal(t, got, "two")
}
