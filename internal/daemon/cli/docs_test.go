package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	kit "github.com/muster/muster/internal/testkit"
)

func read(path string) string { return string(kit.Must(os.ReadFile(path))) }

func TestTheReferenceHasJustTheSettingsAndEveryCommand(t *testing.T) {
	table := "| flag | kind | default | meaning |\n| --- | --- | --- | --- |\n"
	for _, s := range newOptions().settings() {
		table += fmt.Sprintf("| `--%s` | %s | %s | %s |\n", s.Name, s.Kind, s.Default, s.Usage)
	}
	page := read(filepath.Join(kit.Root(), "docs/settings.md"))
	if !strings.Contains(page, "\n"+table+"\n") {
		t.Fatalf("docs/settings.md should have this table:\n%s", table)
	}
	for _, command := range newRoot().Commands() {
		kit.Contains(t, page, "`"+command.Name())
	}
}

func TestTroubleshootingHasEveryCode(t *testing.T) {
	source := read("../../diagnose/diagnose.go") + read("../../diagnose/topics.go") + read("../../topics/topic/engine.go") +
		read("../../diagnose/directory.go") + read("../../diagnose/control.go") + read("../../directory/directory.go") +
		read("../../diagnose/documents.go") + read("../../diagnose/readers.go") + read("../../documents/keeper/keeper.go")
	codes := regexp.MustCompile(`(?:Code: |Fix = |Code, f.Fix = |(?:Trouble\w+|TooMany\w+|BookDamaged|BadPeer) += )"([a-z-]+)"`).FindAllStringSubmatch(source, -1)
	kit.Equal(t, len(codes) > 20, true)
	for _, code := range codes {
		kit.Contains(t, read(filepath.Join(kit.Root(), "docs/troubleshooting.md")), "| `"+code[1]+"` |")
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range append(kit.Must(filepath.Glob(kit.Root()+"/docs/*.md")), kit.Must(filepath.Glob(kit.Root()+"/*.md"))...) {
		for _, parts := range link.FindAllStringSubmatch(read(page), -1) {
			target := page
			if parts[1] != "" {
				target = filepath.Join(filepath.Dir(page), parts[1])
			}
			_, err := os.Stat(target)
			if kit.Check(t, err); parts[2] != "" {
				kit.Contains(t, strings.ToLower(read(target)), "# "+strings.ReplaceAll(parts[2], "-", " ")+"\n")
			}
		}
	}
}
