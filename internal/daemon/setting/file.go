package setting

import (
	"cmp"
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
			near, _ := Nearest(Normalize(key.Value), set.names())
			return fmt.Errorf("%s: %.64q is not a setting; did you mean %q?", where, text.Redact(key.Value), near)
		}
		if line := seen[s]; line != 0 {
			return fmt.Errorf("%s: %s is already set on line %d; keep one", where, s.Name, line)
		}
		seen[s] = key.Line
		if s = s.forNextSource(); s.given {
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
	squash := func(s string) string { return strings.ReplaceAll(Normalize(s), "-", "") }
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
	case node.Kind == yaml.MappingNode && s.Groups:
		return s.fromGroups(node, getenv)
	case node.Kind == yaml.MappingNode && !s.Pairs:
		return nil, fmt.Errorf("the key on line %d is nested in it, and settings do not nest; start each at the margin, and quote a value that holds `: `", node.Line)
	case s.Kind != List:
		return nil, errors.New("it takes one value, not a list")
	case node.Kind == yaml.SequenceNode:
		items = node.Content
	default:
		s.whole = s.FreeText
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
		if item.Tag != "!!null" && (value != "" || s.whole) {
			values = append(values, prefix(i)+value)
		}
	}
	return values, nil
}

// fromGroups reads a mapping of mappings.
func (s *Setting) fromGroups(node *yaml.Node, getenv func(string) (string, bool)) (values []string, err error) {
	s.whole = true
	pairs := Setting{Kind: List, Pairs: true, FreeText: true}
	for i := 0; i+1 < len(node.Content); i += 2 {
		name, group := node.Content[i], cmp.Or(node.Content[i+1].Alias, node.Content[i+1])
		if group.Kind != yaml.MappingNode {
			return nil, fmt.Errorf("line %d: write the settings of %.64q under it and further in, or as {key: value}", name.Line, text.Redact(name.Value))
		}
		items, err := pairs.fromNode(group, getenv)
		if err != nil {
			return nil, err
		}
		// In {key:value}, with no space, YAML sees one key that has no value.
		if len(items) < len(group.Content)/2 {
			return nil, fmt.Errorf("line %d: a key of %.64q has no value; write each as `key: value`, with a space after the colon", name.Line, text.Redact(name.Value))
		}
		for _, item := range items {
			values = append(values, name.Value+":"+item)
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
