package setting

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster/muster/internal/text"
)

func (set Set) fromFile(path string, getenv func(string) (string, bool)) error {
	content, err := text.ReadFile(path)
	if err == nil {
		err = set.fromYAML(path, content, getenv)
	}
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	return nil
}

func (set Set) fromYAML(path, content string, getenv func(string) (string, bool)) error {
	root, err := parseYAML(plainSpaces(content))
	if err != nil {
		root, err = parseYAML(tidy(plainSpaces(content)))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	seen := map[*Setting]int{}
	for i := 0; i+1 < len(root.Content); i += 2 {
		key, value := root.Content[i], root.Content[i+1]
		where := fmt.Sprintf("%s, line %d", path, key.Line)
		s := set.byKey(key.Value)
		if s == nil {
			near, _ := Nearest(normalize(key.Value), set.names())
			return fmt.Errorf("%s: %.64q is not a setting; did you mean %q?", where, key.Value, near)
		}
		if line := seen[s]; line != 0 {
			return fmt.Errorf("%s: %s is already set on line %d; keep one", where, s.Name, line)
		}
		if seen[s] = key.Line; s.given {
			continue
		}
		if s.values, err = s.fromNode(value, getenv); err != nil {
			return fmt.Errorf("%s: %s: %w", where, s.Name, err)
		}
		s.origin, s.given = where, len(s.values) > 0
	}
	return nil
}

// byKey finds a setting whatever the case, and whatever parts the words.
func (set Set) byKey(key string) *Setting {
	squash := func(s string) string { return strings.ReplaceAll(normalize(s), "-", "") }
	for _, name := range set.names() {
		if squash(name) == squash(key) {
			return set.Get(name)
		}
	}
	return nil
}

var (
	indentation = regexp.MustCompile(`(?m)^[ \t\x{a0}]+`)
	keyLine     = regexp.MustCompile(`^\w[\w -]*:(?:\s*$|\s+#|\s+(\S))`)
)

// plainSpaces mends the tabs and pasted spaces that YAML does not take.
func plainSpaces(content string) string {
	content = indentation.ReplaceAllStringFunc(content, strings.NewReplacer("\t", "    ", "\u00a0", " ").Replace)
	return strings.ReplaceAll(content, ":\u00a0", ": ")
}

// tidy evens out the indentation of a file that is not YAML as it stands. A key
// that is indented under one with no value stays there: that may have been meant.
func tidy(content string) string {
	var out strings.Builder
	parentAt := math.MaxInt
	for line := range strings.Lines(content) {
		rest := strings.TrimLeft(line, " ")
		indent, key, item := len(line)-len(rest), keyLine.FindStringSubmatch(rest), strings.HasPrefix(rest, "- ")
		switch {
		case key != nil && indent <= parentAt:
			if parentAt = indent; key[1] != "" {
				parentAt = math.MaxInt
			}
		case item:
			parentAt = math.MaxInt
			fallthrough
		case indent > 0:
			out.WriteString("  ")
		}
		out.WriteString(rest)
	}
	return out.String()
}

func parseYAML(content string) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(content))
	root := new(yaml.Node)
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%s; write each setting as `name: value`, and quote a value that starts with [ or holds `: `", syntaxFault(err, content))
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null":
		case len(root.Content) > 0:
			return nil, fmt.Errorf("line %d: a second document begins; keep one", document.Line)
		case document.Content[0].Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: write each setting as `name: value`, with a space after the colon", document.Content[0].Line)
		default:
			root = document.Content[0]
		}
	}
}

// syntaxFault names the first line too. The parser gives that one no number, so
// it is known by gaining one when the text moves down.
func syntaxFault(err error, content string) string {
	fault := strings.TrimPrefix(err.Error(), "yaml: ")
	moved := yaml.Unmarshal([]byte("\n"+content), new(yaml.Node))
	if !strings.HasPrefix(fault, "line ") && moved != nil && strings.HasPrefix(moved.Error(), "yaml: line ") {
		return "line 1: " + fault
	}
	return fault
}

func (s *Setting) fromNode(node *yaml.Node, getenv func(string) (string, bool)) (values []string, err error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	items, prefix := []*yaml.Node{node}, func(int) string { return "" }
	switch {
	case node.Kind == yaml.ScalarNode:
	case node.Kind == yaml.MappingNode && !s.Pairs:
		return nil, fmt.Errorf("the key on line %d is nested in it, and settings do not nest; start each at the margin, and quote a value that holds `: `", node.Line)
	case s.Kind != List:
		return nil, errors.New("it takes one value, not a list")
	case node.Kind == yaml.SequenceNode:
		items = node.Content
	default:
		items, prefix = nil, func(i int) string { return node.Content[2*i].Value + "=" }
		for i := 1; i < len(node.Content); i += 2 {
			items = append(items, node.Content[i])
		}
	}
	for i, item := range items {
		if item.Kind == yaml.AliasNode {
			item = item.Alias
		}
		if item.Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("the item on line %d is not plain text; quote it", item.Line)
		}
		value, err := expand(item.Value, getenv)
		if err != nil {
			return nil, err
		}
		if item.Tag != "!!null" && value != "" {
			values = append(values, prefix(i)+value)
		}
	}
	return values, nil
}

var reference = regexp.MustCompile(`\$\{(\w+)(:-[^}]*)?\}`)

// expand replaces ${NAME} and ${NAME:-DEFAULT}.
func expand(value string, getenv func(string) (string, bool)) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(value, func(match string) string {
		parts := reference.FindStringSubmatch(match)
		found, set := getenv(parts[1])
		if fallback, has := strings.CutPrefix(parts[2], ":-"); has && found == "" {
			return fallback
		}
		if !set {
			err = fmt.Errorf("the variable %s is not set; set it, or write ${%s:-DEFAULT}", parts[1], parts[1])
		}
		return found
	})
	return expanded, err
}
