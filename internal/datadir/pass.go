package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/muster/muster/internal/atomicfile"
	"github.com/muster/muster/internal/disk"
)

const (
	passFile    = "pass.json"
	passVersion = 1
	maxPassFile = 128 << 10
)

// Pass is what a node keeps of its invite: all but the secret. With it, the node stays a
// member once the invite has been thrown away.
type Pass struct {
	Version int      `json:"version"`
	Cluster string   `json:"cluster"`
	Seeds   []string `json:"seeds"`
	Pass    []byte   `json:"pass"`
}

// ReadPass returns the pass in a data folder, or nil if it has none.
func ReadPass(dir string) (*Pass, error) {
	path := filepath.Join(dir, passFile)
	content, err := disk.ReadFile(disk.OS{}, path, maxPassFile)
	if errors.Is(err, fs.ErrNotExist) || dir == "" {
		return nil, nil
	}
	if err != nil {
		return nil, Explain(dir, err)
	}
	pass := new(Pass)
	if json.Unmarshal(content, pass) != nil || pass.Version != passVersion {
		return nil, fmt.Errorf("%s is damaged, or is a newer version's; give the node its invite again, or a new one", path)
	}
	return pass, nil
}

// KeepPass writes the folder's pass.
func (d *Dir) KeepPass(pass Pass) error {
	pass.Version = passVersion
	content, err := json.Marshal(pass)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(d.Path, passFile), append(content, '\n'))
}
