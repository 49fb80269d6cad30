package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/muster/muster/internal/daemon/setting"
	"github.com/muster/muster/internal/disk"
	"github.com/muster/muster/internal/text"
)

const secretMaker = "muster secret FILE"

// discreetly reads a file that holds a secret. People give the secret in place of
// its path, so only as much of a path is shown as is known to be one.
func discreetly[T any](read func(string) (T, error), maker string) func(string) (T, error) {
	return func(path string) (none T, err error) {
		if _, err = os.Stat(path); err == nil {
			return read(path)
		}
		dir := filepath.Dir(path)
		for ; !isDir(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		}
		if errors.Is(err, fs.ErrPermission) {
			return none, setting.Privatef("%w", disk.Explain(&fs.PathError{Op: "open a file in", Path: dir, Err: errors.Unwrap(err)}))
		}
		if dir == filepath.Dir(path) && dir != filepath.Dir(dir) {
			return none, fmt.Errorf("%w; `%s` makes one", errors.Unwrap(err), maker)
		}
		dir, _ = filepath.Abs(dir)
		return none, setting.Privatef("%w in %s; give the path of a file, and not what it should hold. `%s` makes one", errors.Unwrap(err), dir, maker)
	}
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// readLines returns a file's lines, less the blank ones and the comments. A
// comment that was taken for a secret would be one that anybody could guess.
func readLines(path, what, maker string) (lines []string, err error) {
	content, err := text.ReadFile(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("%w; `%s` makes one", err, maker)
	}
	for _, line := range text.Lines(content) {
		if !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		return nil, fmt.Errorf("the file holds no %s; `%s` makes one", what, maker)
	}
	return lines, nil
}

func readSecrets(path string) (secrets [][]byte, err error) {
	lines, err := readLines(path, "secret", secretMaker)
	for _, line := range lines {
		if text.Invite.MatchString(line) {
			return nil, errors.New("the file holds an invite; give it with --invite-file")
		}
		secrets = append(secrets, []byte(line))
	}
	return secrets, err
}

func readTokens(path string) ([]string, error) {
	tokens, err := readLines(path, "token", secretMaker)
	if strings.ContainsFunc(strings.Join(tokens, ""), func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, errors.New("a token goes in an HTTP header, so use only printable ASCII; `muster secret` prints one")
	}
	return tokens, err
}
