package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
)

// table holds every run's value for each row and column.
type table struct {
	rows, columns []string
	values        map[[2]string][]float64
}

// column returns the function that adds a value to a column.
func (t *table) column(column string) func(row string, value float64) {
	return func(row string, value float64) {
		if !slices.Contains(t.rows, row) {
			t.rows = append(t.rows, row)
		}
		if !slices.Contains(t.columns, column) {
			t.columns = append(t.columns, column)
		}
		if t.values == nil {
			t.values = map[[2]string][]float64{}
		}
		cell := [2]string{row, column}
		t.values[cell] = append(t.values[cell], value)
		slices.Sort(t.values[cell])
	}
}

func (t *table) median(row, column string) float64 {
	v := t.values[[2]string{row, column}]
	if len(v) == 0 {
		return math.NaN()
	}
	return (v[len(v)/2] + v[(len(v)-1)/2]) / 2
}

// figure gives three significant digits.
func figure(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	text := strconv.FormatFloat(rounded, 'f', -1, 64)
	for at := len(text) - 3; at > 0 && rounded >= 1000; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func (t *table) markdown(out io.Writer, title string, columns []string, cell func(row, column string) string) {
	if len(columns) == 0 {
		return
	}
	fmt.Fprintf(out, "\n| %s | %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)+1))
	for _, row := range t.rows {
		var cells []string
		for _, column := range columns {
			cells = append(cells, cell(row, column))
		}
		if strings.Join(cells, "") != "" {
			fmt.Fprintf(out, "| %s | %s |\n", row, strings.Join(cells, " | "))
		}
	}
}

func (t *table) print(out io.Writer) {
	t.markdown(out, "median (least–most)", t.columns, func(row, column string) string {
		switch v := t.values[[2]string{row, column}]; {
		case len(v) == 0:
			return ""
		case v[0] == v[len(v)-1]:
			return figure(v[0])
		default:
			return fmt.Sprintf("%s (%s–%s)", figure(t.median(row, column)), figure(v[0]), figure(v[len(v)-1]))
		}
	})
}

func (t *table) printRatios(out io.Writer) {
	if len(t.columns) == 0 {
		return
	}
	t.markdown(out, t.columns[0]+" divided by", t.columns[1:], func(row, column string) string {
		ratio := t.median(row, t.columns[0]) / t.median(row, column)
		if math.IsNaN(ratio) || strings.Contains(row, "%") {
			return ""
		}
		return figure(ratio)
	})
}

// plot draws the medians of some rows as bars. One that dwarfs the rest is cut short.
func (t *table) plot(rows ...string) []byte {
	const width, line, labels, bars = 440, 22, 130, 220
	height := (len(t.columns) + 2) * line
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", 2*width, (len(rows)+1)/2*height)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for i, row := range rows {
		x, y, longest := i%2*width, i/2*height+line, 0.0
		columns := slices.DeleteFunc(slices.Clone(t.columns), func(column string) bool { return math.IsNaN(t.median(row, column)) })
		for _, column := range columns {
			if m := t.median(row, column); m < 8*t.median(row, columns[0]) {
				longest = max(longest, m)
			}
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", x+labels, y, row)
		for _, column := range columns {
			y += line
			length, colour, cut := bars*t.median(row, column)/longest, "#9aa4b2", ""
			if column == t.columns[0] {
				colour = "#2459c4"
			} else if t.median(row, column) > longest {
				length, cut = bars+10, "… "
			}
			fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="15" fill="%s"/><text x="%.0f" y="%[2]d">%[9]s</text>`+"\n",
				x+labels-8, y, column, x+labels, y-12, max(length, 1), colour, float64(x+labels+6)+length, cut+figure(t.median(row, column)))
		}
	}
	return append(svg.Bytes(), "</svg>\n"...)
}
