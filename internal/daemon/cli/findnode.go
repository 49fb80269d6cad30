package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster/muster/internal/daemon/apifile"
	"github.com/muster/muster/internal/daemon/setting"
)

// runtimeDirVariable names a second folder for the API's file. The image sets it,
// so that a node is found even if a flag has moved its data folder.
const runtimeDirVariable = "MUSTER_RUNTIME_DIR"

// publishAddress tells other commands where the API is. A node can do without
// that, so a failure is only logged. It needs d.mu once the API serves.
func (d *daemon) publishAddress(address string) {
	if d.withdraw != nil {
		d.withdraw()
	}
	logger := d.logger
	d.address = address
	info := apifile.Info{Address: address, TokenFile: d.current.tokenFile, Variable: os.Getenv("MUSTER_API")}
	var undo []func() error
	for _, dir := range apiFolders(d.started.node.DataDir) {
		remove, err := apifile.Publish(dir, info)
		if err != nil {
			logger.Warn("the API's address cannot be noted, so other commands may need --api to find this node", "reason", err)
			continue
		}
		undo = append(undo, remove)
	}
	d.withdraw = func() {
		for _, remove := range undo {
			if err := remove(); err != nil {
				logger.Warn("the note of the API's address cannot be removed; it no longer counts", "reason", err)
			}
		}
	}
}

func (d *daemon) withdrawAddress() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.withdraw()
}

func apiFolders(dataDir string) (dirs []string) {
	for _, dir := range []string{dataDir, setting.Unquote(os.Getenv(runtimeDirVariable))} {
		if dir != "" {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return slices.Compact(dirs)
}

// sharedFolders returns where a node that shares this environment publishes its address.
func sharedFolders() ([]string, error) {
	var dataDir string
	variable := setting.Set{{Name: "data-dir", Kind: setting.Path, Apply: store(&dataDir, asIs)}}
	if err := variable.Load(os.LookupEnv, ""); err != nil {
		return nil, usageError{err}
	}
	return apiFolders(dataDir), nil
}

// runningNode returns what the node that shares this environment has published, or
// nil if there is none.
func runningNode() (*apifile.Info, error) {
	dirs, err := sharedFolders()
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		info, err := apifile.Read(dir)
		switch {
		case err == nil:
			return &info, nil
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, fs.ErrPermission):
			// Another user's node. Any user may ask at the default address.
		default:
			return nil, fmt.Errorf("cannot tell where the node's API is: %w; give --api", err)
		}
	}
	return nil, nil
}

var errAPIOff = errors.New("the API is off, so there is no way to ask the node; give it an address")

// findNode fills in the address and the token that the settings leave open.
func (o *options) findNode(set setting.Set) error {
	api := set.Get("api")
	if api.Given() {
		if o.api == "" {
			return usageError{api.Fault("off", errAPIOff)}
		}
		return nil
	}
	info, err := runningNode()
	if info == nil {
		return err
	}
	if info.Address == "" {
		return errAPIOff
	}
	o.api = info.Address
	if info.TokenFile == "" || set.Get("api-token-file").Given() {
		return nil
	}
	o.tokens.Full, err = readTokens(info.TokenFile)
	if err != nil {
		return fmt.Errorf("the running node's --api-token-file: %w", err)
	}
	return nil
}
