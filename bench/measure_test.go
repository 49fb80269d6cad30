package main

import (
	"math/big"
	"testing"

	w "github.com/muster/muster/bench/worker"
	"github.com/muster/muster/internal/testkit"
)

func TestOnlyWhatEveryFollowerGotCounts(t *testing.T) {
	got := func(word big.Word) w.Report { return w.Report{Seen: map[int][]big.Word{7: {word}}} }
	testkit.Equal(t, everyoneGot([]w.Report{got(0b11110), got(0b11011)}, 7, 4), 2)
	testkit.Equal(t, everyoneGot([]w.Report{got(0b1111), {}}, 7, 4), 0)
}

func TestMediansAndFigures(t *testing.T) {
	var results table
	for _, value := range []float64{9e6, 1234567, 0.5} {
		results.column("a")("row", value)
	}
	testkit.Equal(t, figure(results.median("row", "a"))+" "+figure(0.12345)+" "+figure(999.9), "1,230,000 0.123 1,000")
}
