package setting

import (
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseAsSaved returns the mapping in a file, whatever an editor did to its spaces.
func parseAsSaved(content string) (*yaml.Node, error) {
	content = plainSpaces(content)
	if root, err := parseYAML(content); err == nil {
		return root, nil
	}
	return parseYAML(tidy(content))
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
