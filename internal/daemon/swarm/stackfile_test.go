package swarm

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/muster/muster/internal/testkit"
)

func load(content string, environ ...string) (StackFile, error) {
	return LoadFile([]string{"-"}, strings.NewReader(content), environ)
}

func TestAStackFileTellsOfWhatItWouldLoseInSilence(t *testing.T) {
	file := Must(load("\ufeffservices:\r\n  a:\r\n    image: ${IMAGE}\r\n    privileged: true\r\n    environment: {A: $UNSET, B: '${OTHER:-b}'}\r\n", "IMAGE=muster"))
	Equal(t, file.config.Services[0].Image, "muster")
	Equal(t, strings.Join(file.Notes, "\n"), "the variable UNSET is not set, so the file has nothing in its place\nSwarm ignores these keys: privileged")
}

func TestABadStackFileIsRefusedWithItsCause(t *testing.T) {
	for content, want := range map[string]string{
		"":                                    "mapping",
		"services: {}":                        "no services",
		"services: {a: {build: .}}":           "a has no image",
		"services: {a: {image: x, imgae: y}}": "imgae",
		"services: {a: {image: x, mem_limit: 1}}":  "deploy.resources",
		"services: {a: {image: '${I:?name one}'}}": "name one",
	} {
		_, err := load(content)
		Contains(t, fmt.Sprint(err), want)
	}
}
