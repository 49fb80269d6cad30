package swarm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/api/types/swarm"
)

// difference is how one spec differs from another.
type difference struct {
	// details has a phrase for each, but for the image. It shows no variable's value,
	// since that may be a secret.
	details []string
	image   bool
	// replaces is set if the tasks must be replaced.
	replaces bool
	// unseen is set if that cannot be told from a task's own spec, which lacks the ports.
	// Nor does Swarm replace a task for a new placement, if its host still fits.
	unseen bool
}

func (d difference) none() bool { return len(d.details) == 0 && !d.image }

// compare works on specs as the user wrote them, and as Swarm has filled them in.
func compare(from, to swarm.ServiceSpec) difference {
	from, to = withoutDefaults(from), withoutDefaults(to)
	a, b := from.TaskTemplate.ContainerSpec, to.TaskTemplate.ContainerSpec
	d := difference{image: a.Image != b.Image}
	d.unseen = !same(from.EndpointSpec, to.EndpointSpec) || !same(from.TaskTemplate.Placement, to.TaskTemplate.Placement)
	d.replaces = d.unseen || !same(from.TaskTemplate, to.TaskTemplate)

	if replicas(from) != replicas(to) {
		d.details = append(d.details, fmt.Sprintf("goes from %d to %d replicas", replicas(from), replicas(to)))
	}
	lists := listedParts(to)
	for i, old := range listedParts(from) {
		d.details = append(d.details, old.changesTo(lists[i])...)
	}

	var others []string
	before, after := otherParts(from), otherParts(to)
	for name := range maps.Keys(merged(before, after)) {
		if !same(before[name], after[name]) {
			others = append(others, name)
		}
	}
	if len(others) > 0 {
		slices.Sort(others)
		d.details = append(d.details, "changes "+strings.Join(others, ", "))
	}
	if d.replaces && d.none() {
		d.details = append(d.details, "changes the order of a list")
	}
	return d
}

// withoutDefaults blanks what Swarm fills in, and what is no change to the user.
func withoutDefaults(spec swarm.ServiceSpec) swarm.ServiceSpec {
	spec = clone(spec)
	for _, label := range []string{labelImage, labelBuild, labelSpec} {
		delete(spec.Labels, label)
	}
	task := &spec.TaskTemplate
	task.Runtime, task.ForceUpdate = "", 0
	blank(&task.ContainerSpec.Isolation, "default")
	if task.Placement != nil {
		task.Placement.Platforms = nil
	}
	if policy := task.RestartPolicy; policy != nil {
		blank(&policy.Condition, swarm.RestartPolicyConditionAny)
		policy.MaxAttempts = cmp.Or(policy.MaxAttempts, new(uint64))
	}
	for i := range task.ContainerSpec.Mounts {
		m := &task.ContainerSpec.Mounts[i]
		m.Consistency = ""
		if m.BindOptions != nil {
			blank(&m.BindOptions.Propagation, mount.PropagationRPrivate)
		}
	}
	for _, config := range []*swarm.UpdateConfig{spec.UpdateConfig, spec.RollbackConfig} {
		if config != nil {
			blank(&config.Order, swarm.UpdateOrderStopFirst)
			blank(&config.FailureAction, swarm.UpdateFailureActionPause)
		}
	}
	spec.EndpointSpec = cmp.Or(spec.EndpointSpec, &swarm.EndpointSpec{})
	blank(&spec.EndpointSpec.Mode, swarm.ResolutionModeVIP)
	for i := range spec.EndpointSpec.Ports {
		port := &spec.EndpointSpec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, network.TCP)
		blank(&port.PublishMode, swarm.PortConfigPublishModeIngress)
	}
	if job := spec.Mode.ReplicatedJob; job != nil {
		job.MaxConcurrent = cmp.Or(job.MaxConcurrent, new(uint64(1)))
		job.TotalCompletions = cmp.Or(job.TotalCompletions, job.MaxConcurrent)
	}
	return spec
}

func blank[T ~string](field *T, byDefault T) {
	if *field == byDefault {
		*field = ""
	}
}

// listedPart is a list in a spec whose items have names.
type listedPart map[string]string

func listedParts(spec swarm.ServiceSpec) []listedPart {
	container := spec.TaskTemplate.ContainerSpec
	variables, mounts, secrets, configs, ports := listedPart{}, listedPart{}, listedPart{}, listedPart{}, listedPart{}
	for _, variable := range container.Env {
		variables[variableName(variable)] = variable
	}
	for _, m := range container.Mounts {
		mounts[fmt.Sprintf("the %s %s:%s", m.Type, m.Source, m.Target)] = canonical(m)
	}
	for _, secret := range container.Secrets {
		secrets["the secret "+secret.SecretName] += canonical(secret)
	}
	for _, config := range container.Configs {
		configs["the config "+config.ConfigName] += canonical(config)
	}
	for _, port := range spec.EndpointSpec.Ports {
		ports[fmt.Sprintf("the port %d:%d/%s", port.PublishedPort, port.TargetPort, port.Protocol)] += canonical(port)
	}
	return []listedPart{variables, mounts, secrets, configs, ports}
}

func (old listedPart) changesTo(now listedPart) (details []string) {
	byVerb := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(merged(old, now))) {
		verb := ""
		switch {
		case old[name] == now[name]:
			continue
		case old[name] == "":
			verb = "adds"
		case now[name] == "":
			verb = "takes away"
		default:
			verb = "changes"
		}
		byVerb[verb] = append(byVerb[verb], name)
	}
	for _, verb := range slices.Sorted(maps.Keys(byVerb)) {
		details = append(details, verb+" "+strings.Join(byVerb[verb], ", "))
	}
	return details
}

// otherParts returns the rest of a spec, by the names that `docker service inspect` shows.
func otherParts(spec swarm.ServiceSpec) map[string]any {
	fields := func(value any) map[string]any {
		object, _ := pruned(value).(map[string]any)
		return object
	}
	container := fields(spec.TaskTemplate.ContainerSpec)
	parts := merged(fields(spec.TaskTemplate), container)
	parts["ContainerLabels"] = container["Labels"]
	parts["Labels"] = spec.Labels
	parts["UpdateConfig"] = spec.UpdateConfig
	parts["RollbackConfig"] = spec.RollbackConfig
	parts["EndpointMode"] = spec.EndpointSpec.Mode
	parts["Job"] = spec.Mode.ReplicatedJob
	for _, shownElsewhere := range []string{"ContainerSpec", "Image", "Env", "Mounts", "Secrets", "Configs"} {
		delete(parts, shownElsewhere)
	}
	return parts
}

func variableName(variable string) string {
	name, _, _ := strings.Cut(variable, "=")
	return name
}

func merged[M ~map[string]V, V any](a, b M) M {
	both := M{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

// same reports whether two parts of a spec are equal, taking empty for absent.
func same(a, b any) bool { return canonical(a) == canonical(b) }

func canonical(part any) string { return encode(pruned(part)) }

// pruned returns a value as generic JSON, without its empty fields.
func pruned(part any) any {
	decoder := json.NewDecoder(strings.NewReader(encode(part)))
	decoder.UseNumber()
	var generic any
	_ = decoder.Decode(&generic) // never fails
	return prune(generic)
}

func prune(value any) any {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			value[key] = prune(field)
		}
		maps.DeleteFunc(value, func(_ string, field any) bool { return field == nil })
		if len(value) == 0 {
			return nil
		}
	case []any:
		for i, item := range value {
			value[i] = prune(item)
		}
		if len(value) == 0 {
			return nil
		}
	}
	return value
}
