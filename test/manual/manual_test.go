//go:build manual && linux

// Package manual runs the commands of the manual as they are written, and checks their output.
//
// Each page has an empty folder, a network and a process table of its own, so it can use the default
// ports and leave nodes running. Its fenced blocks count in order:
//
//   - In a console block, a line that starts with $ is a command, and the lines up to the next are its
//     output. There, … stands for any text, and any run of spaces for any other. A command must exit 0,
//     unless its output is an error of muster's, or a fault.
//   - A block whose first line is a comment with a file's name, such as "# b.yml", is saved as that file.
//
// A page that links to the two nodes of the recipes starts with those running.
package manual

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func TestMain(m *testing.M) { Main(m.Run, "./cmd/muster") }

// step is one command, and what the page says that it prints.
type step struct{ command, output string }

var (
	fenced   = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")
	fileName = regexp.MustCompile(`^# (\w+\.\w+)\n`)
	command  = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n`)
	spaces   = regexp.MustCompile(` +`)
)

func stepsOf(page string) (steps []step) {
	for _, block := range fenced.FindAllStringSubmatch(page, -1) {
		language, content := block[1], block[2]
		if name := fileName.FindStringSubmatch(content); name != nil {
			steps = append(steps, step{command: fmt.Sprintf("cat > %s <<'END'\n%sEND", name[1], content)})
		}
		if language != "console" {
			continue
		}
		outputs := command.Split(content, -1)[1:]
		for i, each := range command.FindAllStringSubmatch(content, -1) {
			steps = append(steps, step{each[1], outputs[i]})
		}
	}
	return steps
}

func read(name string) string { return string(Must(os.ReadFile(filepath.Join(Root(), "docs", name)))) }

func TestEachPage(t *testing.T) {
	recipes := read("recipes.md")
	_, twoNodes, _ := strings.Cut(recipes, "## Start two nodes\n")
	twoNodes, _, _ = strings.Cut(twoNodes, "\n## ")
	Equal(t, len(stepsOf(twoNodes)) > 2, true)

	for _, file := range Must(os.ReadDir(filepath.Join(Root(), "docs"))) {
		if file.IsDir() {
			continue
		}
		page := read(file.Name())
		steps := stepsOf(page)
		if len(steps) == 0 {
			continue
		}
		if strings.Contains(page, "(recipes.md#start-two-nodes)") {
			steps = append(stepsOf(twoNodes), steps...)
		}
		t.Run(file.Name(), func(t *testing.T) {
			t.Parallel()
			run(t, steps)
		})
	}
}

func run(t *testing.T, steps []step) {
	script := "ip link set lo up; umask 022\n"
	for _, s := range steps {
		script += fmt.Sprintf("{ %s\n} 2>&1; printf '\\036%%d\\037' $?\n", s.command)
	}
	shell := Cmd("timeout", "--signal=KILL", "2m", "unshare", "--net", "--pid", "--fork", "--kill-child", "bash", "-c", script)
	shell.Dir = t.TempDir()
	shell.Env = []string{
		"PATH=" + filepath.Dir(Binary("muster")) + ":" + os.Getenv("PATH"),
		"PYTHONPATH=" + filepath.Join(Root(), "clients/python"), "PYTHONDONTWRITEBYTECODE=1",
	}
	process := shell.Start(t)
	process.Code()

	rest := process.Out.String()
	for _, s := range steps {
		var output, status string
		output, rest, _ = strings.Cut(rest, "\036")
		status, rest, _ = strings.Cut(rest, "\037")
		isError := strings.HasPrefix(s.output, "muster: ") || strings.HasPrefix(s.output, "fault ")
		if status == "" || (status != "0") != isError || !matches(s.output, output) {
			t.Errorf("$ %s\nexited %q, and printed:\n%s\nThe page says:\n%s", s.command, status, output, s.output)
		}
	}
	for _, name := range []string{"secret", "token", "*.invite", "*.key"} {
		for _, path := range Must(filepath.Glob(filepath.Join(shell.Dir, name))) {
			Check(t, Expect(Must(os.Stat(path)).Mode().Perm()&0o077 == 0, "others can read %s", filepath.Base(path)))
		}
	}
}

func matches(written, printed string) bool {
	tidy := func(text string) string {
		return strings.ReplaceAll(spaces.ReplaceAllString(strings.TrimSpace(text), " "), " \n", "\n")
	}
	pattern := regexp.MustCompile(`(?m)^…\n|…`).ReplaceAllString(regexp.QuoteMeta(tidy(written)), ".*")
	return regexp.MustCompile("(?s)^" + pattern + "$").MatchString(tidy(printed))
}
