package setting

import (
	"fmt"
	"strings"
	"testing"
	"time"

	. "github.com/muster/muster/internal/testkit"
)

func TestSplitList(t *testing.T) {
	for _, text := range []string{"a:1, b:1 ,", "a:1\nb:1\n", `["a:1","b:1"]`, `'["a:1", "b:1"]'`, "['a:1', 'b:1']", "[a:1, b:1]", "a:1;b:1", "- a:1\n- b:1"} {
		Equal(t, strings.Join(SplitList(text), " "), "a:1 b:1")
	}
	Equal(t, strings.Join(SplitList("[::1]:1,[::2]"), " "), "[::1]:1 [::2]")
	Equal(t, strings.Join(SplitList(`["[::1]:1"]`), " "), "[::1]:1")
}

func TestQuantities(t *testing.T) {
	for text, want := range map[string]time.Duration{"2d": 48 * time.Hour, "2 Days": 48 * time.Hour, "1h 30m": 90 * time.Minute, "1.5H": 90 * time.Minute, "500ms": time.Second / 2, "90": 0, "-1h": 0, "1,5h": 0, "1 month": 0, "3M": 0, "1H30M": 90 * time.Minute, "99999999w": 0} {
		got, err := ParseDuration(text)
		Equal(t, got, want)
		Equal(t, err != nil, want == 0)
	}
	for text, want := range map[string]int64{"4096": 4096, "256 MB": 256e6, "256MiB": 256 << 20, "256m": 256 << 20, "1.5 GiB": 3 << 29, "1,024": 0, "1.024": 0, "0": 0, "1MB 2MB": 0} {
		got, err := ParseSize(text)
		Equal(t, got, want)
		Equal(t, err != nil, want == 0)
	}
}

// load returns what the settings come to, or the error.
func load(flag string, env map[string]string, path string) string {
	var got []string
	note := func(value string) error {
		got = append(got, value)
		return Expect(value != "bad", "it is bad")
	}
	set := Set{{Name: "data-dir", Kind: Text, Apply: note}, {Name: "seed", Kind: List, Apply: note}, {Name: "service", Kind: List, Pairs: true, Apply: note}}
	if flag != "" {
		_ = set[1].Set(flag)
	}
	if err := set.Load(func(name string) (string, bool) { v, ok := env[name]; return v, ok }, path); err != nil {
		return err.Error()
	}
	return fmt.Sprint(got)
}

func TestFlagBeatsVariableBeatsFile(t *testing.T) {
	file := File(t, "data_dir: ${HOME}/${SUB:-m}\nseeds: [f1, f2]")
	Equal(t, load("", map[string]string{"HOME": "h", "MUSTER_SEED": ""}, file), "[h/m f1 f2]")
	Equal(t, load("", map[string]string{"MUSTER_DATA_DIR": "v", "MUSTER_SEEDS": "v1 v2"}, file), "[v v1 v2]")
	Equal(t, load("x", map[string]string{"MUSTER_DATA_DIR": "v", "MUSTER_SEEDS": "v1"}, file), "[v x]")
	Contains(t, load("", map[string]string{"MUSTER_SEED": "a", "MUSTER_SEEDS": "b"}, ""), "keep one")
	Equal(t, load("", map[string]string{"MUSTER_SEEDS": "a bad"}, ""), `--seed "bad" (from MUSTER_SEEDS): it is bad`)
}

var files = map[string]string{
	"\ufeffData-Dir: d  \r\n\r\nSEEDS:\r\n\t- a\r\n\t- b\r\n": "[d a b]",
	"---\ndataDir: d\nseed: a, b\n...\n":                      "[d a b]",
	"data-dir:\u00a0d\nseed: a":                               "[d a]",
	" data-dir: d\nseed: a":                                   "[d a]",
	"seed:\n data-dir: d":                                     "line 1: seed: the key on line 2 is nested in it",
	" seed: a\ndata-dir:\n  service: b":                       "line 2: data-dir: the key on line 3 is nested in it",
	"seeds:\n  - >-\n    a\n\"service\":\n  b:\n    u":        "[a b=u]",
	"seed:\n   - a\n - b\n- c\n  data-dir: d":                 "[d a b c]",
	"  service:\n     seed: u\n    b: v\n  seed: a":           "[a seed=u b=v]",
	"{\n  \"data-dir\": \"d\",\n  seed: [a,\n b]\n}":          "[d a b]",
	"  data-dir: d\n  sede: a":                                `did you mean "seed`,
	"seed: {a: b}":                                            "is nested in it",
	"```yaml\nseed: a\n```":                                   "line 1: found character",
	"seed: a\n```":                                            "line 2: ",
	"# nothing\n":                                             "[]",
	"seeds:\n":                                                "[]",
	"\nsedes: a":                                              `line 2: "sedes" is not a setting; did you mean "seed`,
	"seed: a\nseeds: b":                                       "line 2: seed is already set on line 1",
	"data-dir: [a, b]":                                        "one value",
	"data-dir:d":                                              "a space after the colon",
	"seed: ${UNSET}":                                          "UNSET is not set",
	"seed: [::1]:4001":                                        "quote a value",
	"seed: a\n---\nseed: b":                                   "second document",
	"data-dir: d\nseed: bad":                                  "line 2): it is bad",
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for content, want := range files {
		Contains(t, load("", nil, File(t, content)), want)
	}
}

func FuzzSettings(f *testing.F) {
	for content := range files {
		f.Add(content)
	}
	f.Add("1.5 h")
	f.Fuzz(func(t *testing.T, text string) {
		set := Set{{Name: "name", Kind: Text}, {Name: "seed", Kind: List}}
		if set.fromYAML("file", text, func(string) (string, bool) { return "v", true }) == nil {
			Equal(t, len(set[0].values) <= 1, true)
		}
		d, err := ParseDuration(text)
		Equal(t, d > 0, err == nil)
		n, err := ParseSize(text)
		Equal(t, n > 0, err == nil)
		for _, item := range SplitList(text) {
			Equal(t, item == "" || strings.ContainsAny(item, ", \n"), false)
		}
	})
}
