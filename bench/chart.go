package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// series is one library's marks. They differ in shape as well as in colour.
type series struct {
	name, mark string
	time       func(result) float64
}

var allSeries = []series{
	{"NumPy", `<path d="M0 -5L5 4H-5z" fill="#8a8f98"`, func(r result) float64 { return r.NumPy }},
	{"PyTorch", `<rect x="-4" y="-4" width="8" height="8" fill="#e07b28"`, func(r result) float64 { return r.Torch }},
	{"sluice", `<circle r="5" fill="#1666c5"`, func(r result) float64 { return r.NS }},
}

// chart draws each case's times as multiples of its plain copy, on a logarithmic axis.
func (r *report) chart() string {
	const plotWidth, rowHeight, top, margin, charWidth = 560, 18, 104, 16, 7
	low, high, left := -1.0, 1.0, 120.0
	for _, res := range r.results {
		left = max(left, float64(2*margin+charWidth*len(label(res.Name))))
		for _, s := range allSeries {
			if v := quotient(s.time(res), res.Plain); v > 0 {
				low, high = min(low, math.Floor(math.Log2(v))), max(high, math.Ceil(math.Log2(v)))
			}
		}
	}
	x := func(power float64) float64 { return left + (power-low)/(high-low)*plotWidth }
	width := left + plotWidth + 120

	var body strings.Builder
	text := func(x, y float64, attributes, content string) {
		fmt.Fprintf(&body, `<text x="%.0f" y="%.0f" %s>%s</text>`+"\n", x, y+4, attributes, html.EscapeString(content))
	}
	mark := func(s series, x, y float64) {
		fmt.Fprintf(&body, `%s transform="translate(%.1f %.0f)"/>`+"\n", s.mark, x, y)
	}
	text(margin, 22, `font-size="16" font-weight="bold"`, "Time as a multiple of a plain copy of the same bytes (left is faster)")
	text(margin, 42, `font-size="10" fill="#555"`, r.heading())
	y, drawn := float64(top-rowHeight), map[string]bool{}
	for i, res := range r.results {
		if y += rowHeight; i == 0 || res.Group != r.results[i-1].Group {
			text(margin, y+4, `font-weight="bold"`, label(res.Group))
			y += rowHeight + 4
		}
		text(left-margin, y, `text-anchor="end"`, label(res.Name))
		fmt.Fprintf(&body, `<path d="M%.0f %.0fh%d" stroke="#eee"/>`+"\n", left, y, plotWidth)
		for _, s := range allSeries {
			if v := quotient(s.time(res), res.Plain); v > 0 {
				mark(s, x(math.Log2(v)), y)
				drawn[s.name] = true
			}
		}
		if v := overPeers(res); v > 0 {
			text(width-margin, y, `text-anchor="end"`, times(v))
		}
	}
	at := float64(margin + 5)
	for _, s := range allSeries {
		if drawn[s.name] {
			mark(s, at, 64)
			text(at+10, 64, "", s.name)
			at += 84
		}
	}
	if r.peers != "" {
		text(width-margin, top-32, `text-anchor="end" fill="#555"`, "Over the better peer")
		text(width-margin, top-16, `text-anchor="end" font-weight="bold"`, "Speed-up")
	}
	var grid strings.Builder
	for power := low; power <= high; power++ {
		colour := "#ddd"
		if power == 0 {
			colour = "#444"
		}
		fmt.Fprintf(&grid, `<path d="M%.1f %dV%.0f" stroke="%s"/>`+"\n", x(power), top-6, y+rowHeight/2, colour)
		text(x(power), top-16, `text-anchor="middle" fill="#555"`, fmt.Sprintf("%.4gx", math.Exp2(power)))
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" font-family="sans-serif" font-size="12" fill="#1b1f24">
<rect width="100%%" height="100%%" fill="#fff"/>
%s%s</svg>
`, width, y+rowHeight+margin, &grid, &body)
}
