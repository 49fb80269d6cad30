package cli

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/setting"
	kit "github.com/muster/muster/internal/testkit"
)

func rulesOf(t *testing.T, flag, file string) (map[string]muster.TopicRule, error) {
	o := newOptions()
	set := o.settings()
	if flag != "" {
		set.SetFlags(setting.Values{"topic-rule": {flag}})
	}
	return o.node.TopicRules, set.Load(noVariables, kit.File(t, file))
}

func TestRulesReadAlikeFromAFlagAndAFile(t *testing.T) {
	for _, given := range [][2]string{
		{"results:retain-for=30d,sync=true a:b.*:publisher-bytes=1MiB;a:b.*:validator=http://127.0.0.1:1/check?a=b", ""},
		{"", "topic-rules:\n  results: {retain-for: 30d, sync: true}\n  \"a:b.*\": {publisher-bytes: 1MiB, validator: \"http://127.0.0.1:1/check?a=b,c\"}"},
		{"", "topic_rules:\r\n\tresults:\r\n\t\tRetain_For: 30 days\r\n\t\tsync: yes\r\n\ta:b.*:\r\n\t\tpublisher-bytes: 1 MiB\r\n\t\tvalidator: http://127.0.0.1:1/check\r\n"},
		{"", "topic-rules: ['results:retain-for=30d', 'results:sync=on', 'a:b.*:publisher-bytes=1M', 'a:b.*:validator=http://127.0.0.1:1/']"},
	} {
		rules := kit.Must(rulesOf(t, given[0], given[1]))
		results, other := rules["results"], rules["a:b.*"]
		kit.Equal(t, fmt.Sprint(len(rules), results.RetainFor, *results.Sync, other.PublisherBytes, other.Validator != nil), "2 720h0m0s true 1048576 true")
	}
}

func TestAFlagBeatsTheFilesRulesKeyByKey(t *testing.T) {
	rules := kit.Must(rulesOf(t, "a:retain-for=1h", "topic-rules:\n  a: {retain-for: 2h, gap-after: 3s}\n  b: {retain-for: 4h}"))
	kit.Equal(t, fmt.Sprint(rules["a"].RetainFor, rules["a"].GapAfter, rules["b"].RetainFor), "1h0m0s 3s 4h0m0s")
}

func TestABadRuleIsNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"retain-for=1d", "", "PATTERN:KEY=VALUE"},
		{"t:retain=1d", "", "did you mean retain-"},
		{"t:retain-for=soon", "", "write a time"},
		{"t:sync=true,t:sync=false", "", "given twice"},
		{"t:validator=me:hunter2@host", "", "as a URL"},
		{"", "topic-rules:\n  t: 30d", "line 2"},
		{"", "topic-rules:\n  t: {retain-for:30d}", "space after the colon"},
		{"", "topic-rules:\n  t: {retain-for: [1]}", "not plain text"},
	} {
		_, err := rulesOf(t, c[0], c[1])
		kit.Contains(t, fmt.Sprint(err), c[2])
		kit.Lacks(t, err.Error(), "hunter2")
	}
}

func TestOnlyAnAnswerAboutTheMessageRejectsIt(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(kit.Must(strconv.Atoi(r.Header.Get("Muster-Topic"))))
	}))
	defer server.Close()
	validate := validatorAt(server.URL)
	var outcomes []string
	for _, status := range strings.Fields("200 204 400 403 422 302 401 404 429 500 503") {
		switch err := validate(t.Context(), muster.Message{Topic: status}); {
		case err == nil:
			outcomes = append(outcomes, "pass")
		case errors.Is(err, muster.ErrRejected):
			outcomes = append(outcomes, "reject")
		default:
			outcomes = append(outcomes, "wait")
		}
	}
	kit.Equal(t, strings.Join(outcomes, " "), "pass pass reject reject reject wait wait wait wait wait wait")
}

func FuzzRule(f *testing.F) {
	f.Add("jobs.*:retain-for=10m,drop-when-idle=1h")
	f.Add("t:validator=http://127.0.0.1:1/check")
	f.Fuzz(func(t *testing.T, flag string) {
		rules, err := rulesOf(t, flag, "")
		for pattern, rule := range rules {
			kit.Equal(t, pattern != "" && (err != nil || rule.RetainFor >= 0 && rule.PublisherBytes >= 0), true)
		}
	})
}
