// Package setting gives each setting its three spellings, a flag, a variable and
// a key of a YAML file, and reads values as people write them. Of Muster's
// packages it imports only text.
package setting

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/text"
)

// Kind is the shape of a setting's value.
type Kind string

// The kinds, by the word that help shows for each.
const (
	Text     Kind = "string"
	Path     Kind = "path"
	List     Kind = "list"
	Switch   Kind = "bool"
	Number   Kind = "number"
	Duration Kind = "duration"
	Size     Kind = "size"
)

// Setting is one setting.
type Setting struct {
	Name    string // of the flag
	Kind    Kind
	Default string // for help only
	Usage   string
	Pairs   bool // its items are NAME=VALUE, which a file may write as a mapping
	// FreeText is for pairs whose values, in such a mapping, may be empty or have commas and spaces.
	FreeText bool
	// Groups is for items that are GROUP:NAME=VALUE, which a file may write as a mapping of mappings.
	Groups bool
	// KeepsQuotes is for a value that all nodes must read alike, whatever their version.
	KeepsQuotes bool
	// Apply takes the value, or each item of a list.
	Apply func(string) error
	// Fill, if set, is Apply for a source that another beats. Without it, such a source is passed over.
	Fill func(string) error

	beaten []*Setting // what those sources have given
	values []string
	origin string // where the values came from, if not from the flag
	given  bool
	whole  bool  // each value is one item
	note   error // see Notes
}

// Variable returns the name of the setting's environment variable.
func (s *Setting) Variable() string { return variable(s.Name) }

func variable(name string) string {
	return "MUSTER_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

// spellings returns the names that a variable or a key may have.
func (s *Setting) spellings() []string {
	switch stem, endsInY := strings.CutSuffix(s.Name, "y"); {
	case s.Kind != List:
		return []string{s.Name}
	case endsInY:
		return []string{s.Name, stem + "ies"}
	}
	return []string{s.Name, s.Name + "s"}
}

// Given reports whether the user gave the setting, in any way.
func (s *Setting) Given() bool { return s.given }

// Ignore has Load pass the setting over, wherever it is given.
func (s *Setting) Ignore() { s.given = true }

type private struct{ error }

// Privatef returns an error about a value that may hold a secret, and so is not shown.
func Privatef(format string, args ...any) error { return private{fmt.Errorf(format, args...)} }

// Fault returns the error for a bad value. It names the setting as it was given.
func (s *Setting) Fault(value string, err error) error {
	_, hidden := errors.AsType[private](err)
	if whole := s.credentialsAround(value); whole != "" && !hidden {
		value, err = whole, text.ErrCredentials
	}
	what := "--" + s.Name
	if value != "" && !hidden {
		what += fmt.Sprintf(" %.200q", value)
	}
	if s.origin != "" {
		what += " (from " + s.origin + ")"
	}
	return fmt.Errorf("%s: %w", what, err)
}

// credentialsAround returns the masked form of the value that item came from, if item
// is part of its credentials. A comma in a password ends an item, so an item can be
// a piece of one without looking like it. With no item, the error may be about any.
func (s *Setting) credentialsAround(item string) string {
	for _, value := range s.values {
		masked := text.Redact(value)
		if masked == value {
			continue
		}
		if strings.Contains(value, item) && !slices.Contains(SplitList(masked), item) {
			return masked
		}
	}
	return ""
}

// String implements pflag.Value.
func (s *Setting) String() string { return s.Default }

// Type implements pflag.Value.
func (s *Setting) Type() string { return string(s.Kind) }

// Set implements pflag.Value.
func (s *Setting) Set(value string) error {
	if s.Kind != List {
		s.values = nil
	}
	s.values, s.given = append(s.values, value), true
	return nil
}

// Set is the settings of one command.
type Set []*Setting

// Get returns the setting with a name, or nil.
func (set Set) Get(name string) *Setting {
	if i := slices.IndexFunc(set, func(s *Setting) bool { return slices.Contains(s.spellings(), name) }); i >= 0 {
		return set[i]
	}
	return nil
}

// Bind makes each setting a flag.
func (set Set) Bind(flags *pflag.FlagSet) {
	for _, s := range set {
		if flag := flags.VarPF(s, s.Name, "", s.Usage); s.Kind == Switch {
			flag.NoOptDefVal, flag.DefValue = "true", "false"
		}
	}
}

// Values is the text of the settings that are given, by name.
type Values map[string][]string

// Values returns what the flags have given, or after Load, what has been applied.
func (set Set) Values() Values {
	values := Values{}
	for _, s := range set {
		if s.given {
			values[s.Name] = slices.Clone(s.values)
		}
		for _, beaten := range s.beaten {
			values[s.Name] = append(values[s.Name], beaten.values...)
		}
	}
	return values
}

// SetFlags gives a new set the flags that another had before its Load.
func (set Set) SetFlags(flags Values) {
	for _, s := range set {
		s.values, s.given = flags[s.Name]
	}
}

// Load applies the flags, then the variables for what those leave open, and then
// the file at path, if that is not empty. It returns the first error, and applies
// what it can all the same, so that the error is shown in the format asked for.
func (set Set) Load(getenv func(string) (string, bool), path string) (err error) {
	for _, s := range set {
		err = cmp.Or(err, s.forNextSource().fromEnv(getenv))
	}
	if path != "" {
		err = cmp.Or(err, set.fromFile(path, getenv))
	}
	for _, s := range set {
		err = cmp.Or(err, s.apply())
		for _, beaten := range s.beaten {
			err = cmp.Or(err, beaten.apply())
		}
	}
	return err
}

// forNextSource returns what takes the values of the next source, if it is not given yet.
func (s *Setting) forNextSource() *Setting {
	if !s.given || s.Fill == nil {
		return s
	}
	next := &Setting{Name: s.Name, Kind: s.Kind, Groups: s.Groups, Apply: s.Fill}
	s.beaten = append(s.beaten, next)
	return next
}

func (s *Setting) fromEnv(getenv func(string) (string, bool)) error {
	if s.given {
		return nil
	}
	for _, name := range s.spellings() {
		// Compose and Swarm set a variable to nothing when they mean to leave it out.
		value, _ := getenv(variable(name))
		value = strings.TrimSpace(value)
		// A value that cannot be read is kept, for apply to report.
		if bare, err := s.unquote(value); err == nil && bare == "" {
			continue
		}
		if s.given && Unquote(s.values[0]) != Unquote(value) {
			return s.Fault("", fmt.Errorf("%s is set too, to something else; keep one", variable(name)))
		}
		s.values, s.origin, s.given = []string{value}, variable(name), true
	}
	return nil
}

func (s *Setting) apply() error {
	for _, value := range s.values {
		items, err := s.items(value)
		if err != nil {
			return s.Fault("", err)
		}
		for _, item := range items {
			if err := s.Apply(item); err != nil {
				return s.Fault(item, err)
			}
		}
	}
	return nil
}

// items returns what Apply gets for one value.
func (s *Setting) items(value string) ([]string, error) {
	if s.whole {
		return []string{value}, nil
	}
	if s.Kind == List {
		return SplitList(value), nil
	}
	value, err := s.unquote(value)
	if err != nil {
		return nil, err
	}
	if s.Kind != Path {
		return []string{value}, nil
	}
	if value == "" {
		return nil, errors.New("the path is empty; give one, or leave the setting out")
	}
	return []string{expandHome(value)}, nil
}

// Misspelt returns a note for each variable that looks like a setting's and is not.
func (set Set) Misspelt(environ []string) (notes []string) {
	for _, entry := range environ {
		name, _, _ := strings.Cut(entry, "=")
		if rest, ours := strings.CutPrefix(name, "MUSTER_"); ours && set.Get(Normalize(rest)) == nil {
			if near, distance := Nearest(Normalize(rest), set.names()); distance <= 2 {
				notes = append(notes, fmt.Sprintf("%s is not a setting, and is ignored; did you mean %s?", name, variable(near)))
			}
		}
	}
	return notes
}

func (set Set) names() (names []string) {
	for _, s := range set {
		names = append(names, s.spellings()...)
	}
	return names
}

// Normalize returns a key in lower case, with - between its words.
func Normalize(key string) string {
	return strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(strings.TrimSpace(key)))
}

// Nearest returns the name that takes the fewest edits to reach from word.
func Nearest(word string, names []string) (best string, distance int) {
	word = word[:min(len(word), 64)]
	for _, name := range names {
		row := make([]int, len(name)+1)
		for j := range row {
			row[j] = j
		}
		for i := range len(word) {
			diagonal := row[0]
			row[0] = i + 1
			for j := range len(name) {
				if word[i] != name[j] {
					diagonal++
				}
				diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
			}
		}
		// "secret" is nearer to "secret-file" than to "seed", whatever the edits say.
		d := row[len(name)]
		if strings.HasPrefix(name, word+"-") {
			d = min(d, 2)
		}
		if best == "" || d < distance {
			best, distance = name, d
		}
	}
	return best, distance
}
