package swarm

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/cli/cli/compose/loader"
	"github.com/docker/cli/cli/compose/schema"
	"github.com/docker/cli/cli/compose/template"
	"github.com/docker/cli/cli/compose/types"

	"github.com/muster/muster/internal/text"
)

// StackFile is one or more stack files, read and merged by Docker's own loader.
type StackFile struct {
	config *types.Config
	// Notes tell of what Swarm ignores in them, and of variables that are not set.
	Notes []string
}

// LoadFile reads stack files as `docker stack deploy` does. The path "-" is stdin.
func LoadFile(paths []string, stdin io.Reader, environ []string) (StackFile, error) {
	details := types.ConfigDetails{Environment: map[string]string{}}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		details.Environment[name] = value
	}
	var documents []map[string]any
	for _, path := range paths {
		document, err := readDocument(path, stdin)
		if err != nil {
			return StackFile{}, fmt.Errorf("%s: %w", path, err)
		}
		documents = append(documents, document)
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Filename: path, Config: document})
	}
	// Paths in the files start from the first file's folder. For "-", that is the current one.
	first, err := filepath.Abs(paths[0])
	if err != nil {
		return StackFile{}, err
	}
	details.WorkingDir, details.Version = filepath.Dir(first), schema.Version(documents[0])

	var file StackFile
	file.config, err = loader.Load(details, func(options *loader.Options) {
		substitute := options.Interpolate.Substitute
		options.Interpolate.Substitute = file.notingUnset(substitute)
	})
	if forbidden, ok := errors.AsType[*loader.ForbiddenPropertiesError](err); ok {
		err = fmt.Errorf("a stack cannot have these keys:\n%s", strings.Join(explained(forbidden.Properties), "\n"))
	}
	if err == nil {
		err = checkServices(file.config.Services)
	}
	if err != nil {
		return StackFile{}, fmt.Errorf("%s: %w", strings.Join(paths, ", "), err)
	}
	slices.Sort(file.Notes)
	file.Notes = slices.Compact(file.Notes)
	if ignored := loader.GetUnsupportedProperties(documents...); len(ignored) > 0 {
		file.Notes = append(file.Notes, "Swarm ignores these keys: "+strings.Join(ignored, ", "))
	}
	for _, line := range explained(loader.GetDeprecatedProperties(documents...)) {
		file.Notes = append(file.Notes, "Swarm ignores "+line)
	}
	return file, nil
}

func readDocument(path string, stdin io.Reader) (map[string]any, error) {
	source := stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		defer f.Close()
		source = f
	}
	raw, err := io.ReadAll(io.LimitReader(source, text.MaxFile+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > text.MaxFile {
		return nil, fmt.Errorf("it is larger than %d bytes; is it the right file?", text.MaxFile)
	}
	return loader.ParseYAML(raw)
}

// notingUnset wraps Docker's substitution, which puts nothing in place of a variable that
// is not set. That is how a file run from another shell silently loses a setting.
func (f *StackFile) notingUnset(substitute func(string, template.Mapping) (string, error)) func(string, template.Mapping) (string, error) {
	return func(value string, lookup template.Mapping) (string, error) {
		return substitute(value, func(name string) (string, bool) {
			found, isSet := lookup(name)
			hasDefault := strings.Contains(value, "${"+name+"-") || strings.Contains(value, "${"+name+":-")
			if !isSet && !hasDefault {
				f.Notes = append(f.Notes, "the variable "+name+" is not set, so the file has nothing in its place")
			}
			return found, isSet
		})
	}
}

func checkServices(services []types.ServiceConfig) error {
	if len(services) == 0 {
		return errors.New("it has no services; is it the right file?")
	}
	for _, service := range services {
		if service.Image == "" {
			return fmt.Errorf("the service %s has no image, and Swarm builds none; give it `image:`", service.Name)
		}
	}
	return nil
}

func explained(keys map[string]string) (lines []string) {
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		lines = append(lines, key+": "+keys[key])
	}
	return lines
}
