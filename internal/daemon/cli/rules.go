package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster"
	"github.com/muster/muster/internal/daemon/setting"
)

// ruleKeys returns what sets each field of a rule, by its key.
func ruleKeys(r *muster.TopicRule) map[string]func(string) error {
	return map[string]func(string) error{
		"retain-for":      store(&r.RetainFor, setting.ParseDuration),
		"retain-bytes":    store(&r.RetainBytes, setting.ParseSize),
		"gap-after":       store(&r.GapAfter, setting.ParseDuration),
		"publisher-bytes": store(&r.PublisherBytes, setting.ParseSize),
		"drop-when-idle":  store(&r.DropWhenIdle, setting.ParseDuration),
		"sync": func(value string) error {
			r.Sync = new(bool)
			return store(r.Sync, setting.ParseSwitch)(value)
		},
		"validator": func(target string) error {
			if !isHookURL(target) {
				return setting.Privatef("write the validator as a URL, such as http://127.0.0.1:8080/check; a comma ends an item, so write %%2C in a URL")
			}
			r.Validator = validatorAt(target)
			return nil
		},
	}
}

var errGivenTwice = errors.New("is given twice for that pattern; keep one")

// ruleReader takes in the items of --topic-rule.
type ruleReader struct {
	rules map[string]muster.TopicRule
	given map[[2]string]bool // each pattern and key
	last  string             // the pattern of the item before
}

// add takes PATTERN:KEY=VALUE. Since a comma ends an item, "t:retain-for=1d,sync=true" comes as
// two, so one with no pattern goes on with that of the last.
func (rr *ruleReader) add(item string) error {
	left, value, isPair := strings.Cut(item, "=")
	// A topic's name may have colons too, and a key has none.
	colon := strings.LastIndexByte(left, ':')
	if colon >= 0 {
		rr.last = left[:colon]
	}
	if !isPair || rr.last == "" {
		return errors.New("write PATTERN:KEY=VALUE with no spaces, such as results:retain-for=30d")
	}

	rule := rr.rules[rr.last]
	setters := ruleKeys(&rule)
	key := setting.Normalize(left[colon+1:])
	if setters[key] == nil {
		keys := slices.Sorted(maps.Keys(setters))
		near, _ := setting.Nearest(key, keys)
		return fmt.Errorf("a rule has no key %.40q; did you mean %s? Its keys are %s", key, near, strings.Join(keys, ", "))
	}
	if rr.given[[2]string{rr.last, key}] {
		return fmt.Errorf("%s %w", key, errGivenTwice)
	}
	rr.given[[2]string{rr.last, key}] = true
	err := setters[key](strings.TrimSpace(value))
	rr.rules[rr.last] = rule
	return err
}

// fill is add for a source that another beats. It beats it key by key, so that a flag for one topic
// does not take away the file's retention for all the others.
func (rr *ruleReader) fill(item string) error {
	if err := rr.add(item); !errors.Is(err, errGivenTwice) {
		return err
	}
	return nil
}
