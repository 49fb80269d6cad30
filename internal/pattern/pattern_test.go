package pattern

import "testing"

func TestOverlap(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"jobs.*", "jobs.1"}: true, {"jobs.*", "*.done"}: true, {"*", "a*b"}: true, {"a*x*b", "a*y*b"}: true,
		{"jobs.*", "logs.*"}: false, {"*.a", "*.b"}: false, {"jobs", "jobs.*"}: false, {"a", "b"}: false,
	} {
		if Overlap(pair[0], pair[1]) != want || Overlap(pair[1], pair[0]) != want {
			t.Errorf("%q: want %t", pair, want)
		}
	}
}
