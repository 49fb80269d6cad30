package addrbook

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/muster/muster/internal/mesh/addr"
)

const version = 1

// ErrNewer reports a file that a later release wrote.
var ErrNewer = errors.New("it was written by a newer version of Muster")

type fileBook struct {
	Version int        `json:"version"`
	Peers   []filePeer `json:"peers"`
}

type filePeer struct {
	ID          peer.ID      `json:"id"`
	Name        string       `json:"name,omitempty"`
	Version     string       `json:"version,omitempty"`
	IdleSeconds uint32       `json:"idle_seconds,omitempty"`
	Addresses   []fileRecord `json:"addresses"`
}

type fileRecord struct {
	Address     string    `json:"address"`
	Source      Source    `json:"source"`
	LastSuccess time.Time `json:"last_success,omitzero"`
	LastFailure time.Time `json:"last_failure,omitzero"`
	IdleSeconds uint32    `json:"idle_seconds,omitempty"`
}

// Encode returns the book as its file holds it.
func (b *Book) Encode() ([]byte, error) {
	file := fileBook{Version: version, Peers: []filePeer{}}
	for _, p := range b.peers {
		fp := filePeer{ID: p.ID, Name: p.Name, Version: p.Version, IdleSeconds: uint32(p.Idle.Seconds())}
		for _, r := range p.Records {
			fp.Addresses = append(fp.Addresses, fileRecord{
				r.Addr.String(), r.Source, r.LastSuccess.UTC(), r.LastFailure.UTC(), uint32(r.Idle.Seconds()),
			})
		}
		file.Peers = append(file.Peers, fp)
	}
	return json.MarshalIndent(file, "", " ")
}

// Decode reads what Encode wrote.
func Decode(data []byte) (*Book, error) {
	var file fileBook
	err := json.Unmarshal(data, &file)
	switch {
	case file.Version > version:
		return nil, ErrNewer
	case err != nil:
		return nil, err
	case file.Version < 1:
		return nil, errors.New("it has no version")
	}
	b := new(Book)
	for _, fp := range file.Peers {
		if err := fp.ID.Validate(); err != nil {
			return nil, err
		}
		p := b.ensure(fp.ID)
		p.Name, p.Version, p.Idle = fp.Name, fp.Version, time.Duration(fp.IdleSeconds)*time.Second
		for _, fr := range fp.Addresses {
			a, err := addr.Parse(fr.Address)
			if err != nil {
				return nil, err
			}
			r := Record{a, fr.Source, fr.LastSuccess, fr.LastFailure, time.Duration(fr.IdleSeconds) * time.Second}
			at := len(p.Records)
			if r.Worked() {
				at = p.worked()
			}
			p.Records = slices.Insert(p.Records, at, r)
			p.bound()
		}
	}
	return b, nil
}

// Load reads the book at path. A missing file is an empty book. So is a
// damaged one, which is set aside; damage then says what happened to it.
func Load(path string) (b *Book, damage string, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return new(Book), "", nil
	} else if err != nil {
		return nil, "", err
	}
	b, err = Decode(data)
	if errors.Is(err, ErrNewer) {
		return nil, "", fmt.Errorf("%s: %w", path, err)
	} else if err != nil {
		aside := path + ".damaged"
		return new(Book), fmt.Sprintf("the address book was damaged (%v), and is set aside as %s", err, aside), os.Rename(path, aside)
	}
	return b, "", nil
}
