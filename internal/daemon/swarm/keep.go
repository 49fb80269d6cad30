package swarm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/jsonmessage"
)

// The containerd image store deletes an image when its last tag moves to a new build,
// even while a container runs it. This file keeps such images for a rollback.

const keptRepository = "muster-kept"

func (s *Stack) keptName(id string) string {
	return fmt.Sprintf("%s:%s-%.12s", keptRepository, s.name, strings.TrimPrefix(id, "sha256:"))
}

// keepImage gives a local image a second tag on the manager, which no rebuild moves.
func (s *Stack) keepImage(ctx context.Context, img image) error {
	if !s.containerd || !img.local {
		return nil
	}
	found, err := s.inspectImage(ctx, img.id)
	if err != nil || found.ID == "" {
		return err
	}
	_, err = ask(ctx, s, func(ctx context.Context) (client.ImageTagResult, error) {
		return s.docker.ImageTag(ctx, client.ImageTagOptions{Source: img.id, Target: s.keptName(img.id)})
	})
	return err
}

// dropKeptImages removes the second tags, but for those of the given images and of the
// images that the stack runs.
func (s *Stack) dropKeptImages(ctx context.Context, v view, wanted []image) error {
	if !s.containerd {
		return nil
	}
	for _, service := range v.services {
		running, known, err := s.runningImage(ctx, v, service)
		if err != nil || !known {
			return err // any of them may be that one
		}
		wanted = append(wanted, running)
	}
	list, err := ask(ctx, s, func(ctx context.Context) (client.ImageListResult, error) {
		return s.docker.ImageList(ctx, client.ImageListOptions{Filters: client.Filters{}.Add("reference", keptRepository)})
	})
	if err != nil {
		return err
	}
	for _, kept := range list.Items {
		name := s.keptName(kept.ID)
		if !slices.Contains(kept.RepoTags, name) || slices.ContainsFunc(wanted, func(img image) bool { return img.id == kept.ID }) {
			continue
		}
		err := remove(ctx, s, func(ctx context.Context) (client.ImageRemoveResult, error) {
			return s.docker.ImageRemove(ctx, name, client.ImageRemoveOptions{})
		})
		// A conflict is a stopped task that still has it. A later run removes it.
		if err != nil && !exists(err) {
			return err
		}
	}
	return nil
}

// rescueImage makes a deleted image anew from a container that runs it on the manager.
// It returns img itself if that is still there, or if there is no such container.
func (s *Stack) rescueImage(ctx context.Context, v view, img image) (image, error) {
	if !s.containerd || !img.local {
		return img, nil
	}
	if found, err := s.inspectImage(ctx, img.id); err != nil || found.ID != "" {
		return img, err
	}
	for _, t := range keep(v.tasks, started) {
		running, err := s.firstContainer(ctx, []swarm.Task{t})
		if err != nil {
			return img, err
		}
		if running.Image == img.id {
			return s.importContainer(ctx, img, running, t)
		}
	}
	return img, nil
}

func (s *Stack) importContainer(ctx context.Context, lost image, running container.InspectResponse, t swarm.Task) (image, error) {
	// Under this name a second run finds it, so a copy that was taken to other hosts stays good.
	name := fmt.Sprintf("muster-rescued:%.12s", strings.TrimPrefix(lost.id, "sha256:"))
	found, err := s.inspectImage(ctx, name)
	if err == nil && found.ID == "" {
		s.say("a rebuild has deleted %s; making it anew, as %s, from a container that runs it", lost, name)
		if err := s.copyContainer(ctx, running.ID, name, instructions(running.Config, t.Spec.ContainerSpec.Env)); err != nil {
			return lost, fmt.Errorf("the image to roll back to cannot be made; give another with --rollback-image: %w", err)
		}
		found, err = s.inspectImage(ctx, name)
	}
	return localImage(lost.name, found.ID), err
}

func (s *Stack) copyContainer(ctx context.Context, id, name string, changes []string) error {
	files, err := s.docker.ContainerExport(ctx, id, client.ContainerExportOptions{})
	if err != nil {
		return err
	}
	defer files.Close()
	progress, err := s.docker.ImageImport(ctx, client.ImageImportSource{Source: files, SourceName: "-"}, name, client.ImageImportOptions{Changes: changes})
	if err != nil {
		return err
	}
	defer progress.Close()
	return jsonmessage.DisplayStream(progress, io.Discard)
}

// instructions returns the lines of a Dockerfile that give an image a container's settings.
// It leaves out the service's own variables, which may be secret and may later be unset.
func instructions(config *container.Config, serviceEnv []string) []string {
	list := func(words []string) string {
		encoded, _ := json.Marshal(append([]string{}, words...)) // never fails
		return string(encoded)
	}
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`)

	lines := []string{"ENTRYPOINT " + list(config.Entrypoint), "CMD " + list(config.Cmd)}
	for _, variable := range config.Env {
		name, value, _ := strings.Cut(variable, "=")
		if !slices.ContainsFunc(serviceEnv, func(own string) bool { return variableName(own) == name }) {
			lines = append(lines, "ENV "+name+`="`+quote.Replace(value)+`"`)
		}
	}
	for keyword, value := range map[string]string{"USER": config.User, "WORKDIR": config.WorkingDir, "STOPSIGNAL": config.StopSignal} {
		if value != "" {
			lines = append(lines, keyword+" "+value)
		}
	}
	for path := range config.Volumes {
		lines = append(lines, "VOLUME "+list([]string{path}))
	}
	if h := config.Healthcheck; h != nil && len(h.Test) > 1 {
		command := list(h.Test[1:])
		if h.Test[0] == "CMD-SHELL" {
			command = h.Test[1]
		}
		lines = append(lines, fmt.Sprintf("HEALTHCHECK --interval=%s --timeout=%s --start-period=%s --retries=%d CMD %s",
			h.Interval, h.Timeout, h.StartPeriod, cmp.Or(h.Retries, 3), command))
	}
	return lines
}
