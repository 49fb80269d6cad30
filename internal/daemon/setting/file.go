package setting

import (
	"errors"
	"fmt"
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
	root, err := parseAsSaved(content)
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
