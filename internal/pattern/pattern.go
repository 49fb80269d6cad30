// Package pattern matches the names of topics. In a pattern, * stands for any text.
// It imports nothing else of Muster's.
package pattern

import (
	"path"
	"slices"
	"strings"
)

// Matches reports whether a pattern matches a topic. A name that starts with _ is for
// Muster's own use, and is matched only by a pattern that starts so too.
func Matches(pattern, name string) bool {
	if strings.HasPrefix(name, "_") && !strings.HasPrefix(pattern, "_") {
		return false
	}
	// In a path, * stops at a slash. Neither a name nor a pattern has a space, or
	// any other character that means something to Match.
	matched, err := path.Match(strings.ReplaceAll(pattern, "/", " "), strings.ReplaceAll(name, "/", " "))
	return matched && err == nil
}

// MatchesAny reports whether any of the patterns matches a topic.
func MatchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Matches(pattern, name) })
}

// Overlap reports whether some name could match both of two patterns.
func Overlap(a, b string) bool {
	if !strings.Contains(a, "*") || !strings.Contains(b, "*") {
		return Matches(a, b) || Matches(b, a)
	}
	// Whatever lies between the first star and the last of one, a star of the other can stand for.
	partsA, partsB := strings.Split(a, "*"), strings.Split(b, "*")
	headA, tailA := partsA[0], partsA[len(partsA)-1]
	headB, tailB := partsB[0], partsB[len(partsB)-1]
	headsAgree := strings.HasPrefix(headA, headB) || strings.HasPrefix(headB, headA)
	tailsAgree := strings.HasSuffix(tailA, tailB) || strings.HasSuffix(tailB, tailA)
	return headsAgree && tailsAgree
}
