package setting

import (
	"errors"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// SplitList splits at commas, semicolons and white space. It also reads a list
// in JSON's or Python's brackets, and drops the quotes round an item.
func SplitList(value string) (items []string) {
	const quotes = "\"'“”‘’"
	value = strings.Trim(strings.TrimSpace(value), quotes)
	if len(value) >= 2 && value[0] == '[' && value[len(value)-1] == ']' {
		first, _, _ := strings.Cut(value[1:], "]")
		if _, err := netip.ParseAddr(first); err != nil || !strings.Contains(first, ":") {
			value = value[1 : len(value)-1]
		}
	}
	for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) }) {
		if item = strings.Trim(item, quotes); item != "" && item != "-" {
			items = append(items, item)
		}
	}
	return items
}

// ParseSwitch reads the usual words for on and off.
func ParseSwitch(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "y", "1":
		return true, nil
	case "false", "no", "off", "n", "0":
		return false, nil
	}
	return false, errors.New("write true or false")
}

var quantity = regexp.MustCompile(`^[\s\x{a0}]*(\d+(?:\.\d+)?|\.\d+)[\s\x{a0}]*([a-zµ]*)`)

var timeUnits = units(map[string]float64{
	"ms msec millisecond": 1e6, "s sec second": 1e9, "m min minute": 60e9,
	"h hr hour": 3600e9, "d day": 24 * 3600e9, "w wk week": 7 * 24 * 3600e9,
})

// A lone letter is binary, as in Docker; so is Kubernetes's Mi.
var sizeUnits = units(map[string]float64{
	"b byte": 1, "k ki kib": 1 << 10, "m mi mib": 1 << 20, "g gi gib": 1 << 30, "t ti tib": 1 << 40,
	"kb kilobyte": 1e3, "mb megabyte": 1e6, "gb gigabyte": 1e9, "tb terabyte": 1e12,
})

func units(groups map[string]float64) map[string]float64 {
	all := map[string]float64{}
	for names, factor := range groups {
		for name := range strings.FieldsSeq(names) {
			if all[name] = factor; len(name) > 1 {
				all[name+"s"] = factor
			}
		}
	}
	return all
}

// sum adds up numbers with units, such as "1h 30m". It is 0 if there is anything else.
func sum(value string, units map[string]float64, maxTerms int) (total float64) {
	for rest := strings.ToLower(value); rest != ""; maxTerms-- {
		match := quantity.FindStringSubmatch(rest)
		if match == nil || units[match[2]] == 0 || maxTerms == 0 {
			return 0
		}
		n, _ := strconv.ParseFloat(match[1], 64)
		total, rest = total+n*units[match[2]], rest[len(match[0]):]
	}
	if total >= math.MaxInt64 {
		return 0
	}
	return math.Round(total)
}

// ParseDuration reads a time above zero, such as 90s, 1h30m, 2d or "2 days".
func ParseDuration(value string) (time.Duration, error) {
	if number, ok := strings.CutSuffix(value, "M"); ok && !strings.ContainsFunc(number, unicode.IsLetter) {
		return 0, errors.New("the unit M may mean minutes or months; write min, or a number of days such as 30d")
	}
	if d := time.Duration(sum(value, timeUnits, 6)); d > 0 {
		return d, nil
	}
	return 0, errors.New("write a time above zero, with its unit, such as 90s, 1h30m or 2d")
}

// ParseSize reads a size above zero, such as 4096, 256MiB or "256 MB".
func ParseSize(value string) (int64, error) {
	if n, err := strconv.ParseInt(value, 10, 64); err == nil && n > 0 {
		return n, nil
	}
	if n := int64(sum(value, sizeUnits, 1)); n > 0 {
		return n, nil
	}
	return 0, errors.New("write a size above zero, with no commas, such as 65536, 256MiB or 1.5GB")
}

func expandHome(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	return path
}
