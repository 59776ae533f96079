package timeline

import (
	"bufio"
	"cmp"
	"fmt"
	"html"
	"io"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/trace"
)

// The picture's measures, in pixels.
const (
	pageWidth  = 1100
	plotLeft   = 150
	plotWidth  = pageWidth - plotLeft - 30
	plotTop    = 62
	laneHeight = 48
	barHeight  = 24
	lineHeight = 20
	charWidth  = 7 // a generous mean for the font
)

const (
	// maxBars is the most ops that get a bar each. More are drawn as each lane's load over time.
	maxBars = 1000
	// maxArrows is the most dependencies drawn. Of more, the longest wait in each of half as many periods is drawn.
	maxArrows = 40
)

// palette colours the names that ran longest. Red is kept for failures.
var palette = []string{"#2f6fb3", "#c2650f", "#2b8558", "#8355b5", "#14818f", "#b0478a", "#7d7420", "#86573f"}

const (
	otherColour   = "#6b7280"
	waitingColour = "#d5d9e0"
	failedColour  = "#d11a2a"
	inkColour     = "#1f2933"
)

// drawing is an SVG being written. The writer keeps its first error for Flush.
type drawing struct {
	*chart
	out   *bufio.Writer
	named []string
}

// WriteSVG draws a lane for each stream, a bar for each op, and an arrow to each
// op from those on other streams that it waited for. Pointing at a bar in a
// browser shows its details. Past 1,000 ops it draws how busy each lane was, and with what.
func (t *Timeline) WriteSVG(w io.Writer) error {
	c := t.chart()
	d := &drawing{c, bufio.NewWriter(w), c.names[:min(len(c.names), len(palette))]}
	bottom := plotTop + len(c.lanes)*laneHeight
	height := bottom + 2*lineHeight + 10 // the legend may take two lines
	d.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="%s">`,
		pageWidth, height, inkColour)
	d.printf(`<defs><marker id="head" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L8 4L0 8z"/></marker></defs>`)
	d.rect(0, 0, pageWidth, float64(height), "#ffffff")
	if len(c.bars) == 0 {
		d.text(16, 26, `font-size="15"`, nothing)
	} else {
		d.frame(bottom)
		if len(c.bars) <= maxBars {
			d.eachOp()
		} else {
			d.density()
		}
		d.text(16, 26, `font-size="15" font-weight="bold"`, c.summary())
		d.text(pageWidth-30, 26, `text-anchor="end"`, d.arrows())
		d.legend(float64(bottom + lineHeight + 4))
	}
	d.printf(`</svg>`)
	return d.out.Flush()
}

func (d *drawing) printf(format string, args ...any) { fmt.Fprintf(d.out, format+"\n", args...) }

func (d *drawing) rect(x, y, width, height float64, colour string) {
	d.printf(`<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`, x, y, width, height, colour)
}

func (d *drawing) text(x, y float64, style, text string) {
	d.printf(`<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, style, html.EscapeString(text))
}

func (d *drawing) x(at time.Duration) float64 {
	return plotLeft + plotWidth*float64(at)/float64(d.length)
}

func barTop(row int) float64 { return float64(plotTop + row*laneHeight + (laneHeight-barHeight)/2) }

func (d *drawing) colour(o *op) string {
	if o.failed {
		return failedColour
	}
	if i := slices.Index(d.named, o.name); i >= 0 {
		return palette[i]
	}
	return otherColour
}

// frame draws the lanes and the axis of time.
func (d *drawing) frame(bottom int) {
	for row, l := range d.lanes {
		if row%2 == 0 {
			d.rect(8, float64(plotTop+row*laneHeight), pageWidth-16, laneHeight, "#f5f6f8")
		}
		d.text(16, barTop(row)+9, `font-weight="bold"`, plain(l.name, (plotLeft-16)/charWidth))
		d.text(16, barTop(row)+24, `font-size="10" fill="`+otherColour+`"`, d.load(l))
	}
	step := time.Duration(1)
	for i := 0; d.length/step > 10; i++ {
		step = step * []time.Duration{4, 5, 4}[i%3] / 2 // 1, 2, 5, 10
	}
	for at := time.Duration(0); at <= d.length; at += step {
		d.rect(d.x(at), plotTop-4, 0.6, float64(bottom-plotTop+4), waitingColour)
		d.text(d.x(at), plotTop-9, `text-anchor="middle" font-size="11" fill="`+otherColour+`"`, at.String())
	}
}

func (d *drawing) eachOp() {
	for _, b := range d.bars {
		if from, to := b.wait(); d.x(to)-d.x(from) >= 1 {
			d.rect(d.x(from), barTop(b.row)+barHeight/3, d.x(to)-d.x(from), barHeight/3, waitingColour)
		}
	}
	for _, b := range d.bars {
		x, width := d.x(b.start), max(d.x(b.stop)-d.x(b.start)-0.7, 1.5)
		d.printf(`<g><title>%s</title>`, html.EscapeString(details(b.op)))
		d.rect(x, barTop(b.row), width, barHeight, d.colour(b.op))
		if room := int(width-6) / charWidth; room >= 4 {
			d.text(x+4, barTop(b.row)+16, `fill="#ffffff"`, plain(b.name, room))
		}
		d.printf(`</g>`)
	}
}

func details(o *op) string {
	text := fmt.Sprintf("%s\nqueued %s, waited %s, ran %s\n%d bytes", plain(o.name, 128), brief(o.queued), brief(o.waiting), brief(o.running), o.bytes)
	if o.kernel != "" {
		text += ", kernel " + plain(o.kernel, 64)
	}
	if o.failed {
		text += "\nfailed"
	}
	return text
}

// density draws a column for each slice of a lane, as high as the share of it in which ops ran or waited.
func (d *drawing) density() {
	const columns = plotWidth / 2
	rows, width := d.cells(max(min(columns, 16*columns/len(d.lanes)), 20))
	pixels := d.x(width) - plotLeft
	d.printf(`<g shape-rendering="crispEdges">`)
	for row, cells := range rows {
		for i, at := range cells {
			column := func(share time.Duration, colour string) {
				height := math.Ceil(barHeight * float64(min(share+1, width)) / float64(width))
				d.rect(plotLeft+float64(i)*pixels, barTop(row)+barHeight-height, pixels, height, colour)
			}
			if at.waiting > width/barHeight {
				column(at.busy+at.waiting, waitingColour)
			}
			switch {
			case at.main == nil:
			case at.main.failed:
				column(width, failedColour)
			default:
				column(at.busy, d.colour(at.main))
			}
		}
	}
	d.printf(`</g>`)
}

// arrows draws the dependencies between streams, and returns their caption. Within a stream the order says it all.
func (d *drawing) arrows() string {
	byID := make(map[trace.SpanID]*bar, len(d.bars))
	for i := range d.bars {
		byID[d.bars[i].id] = &d.bars[i]
	}
	type arrow struct{ from, to *bar }
	var arrows []arrow
	for i := range d.bars {
		for _, id := range d.bars[i].after {
			if from := byID[id]; from != nil && from.row != d.bars[i].row {
				arrows = append(arrows, arrow{from, &d.bars[i]})
			}
		}
	}
	caption := "arrows: dependencies between streams"
	if len(arrows) == 0 {
		return "no op waited for another stream"
	} else if len(arrows) > maxArrows {
		caption = fmt.Sprintf("arrows: the longest waits of %d dependencies between streams", len(arrows))
		period := func(a arrow) time.Duration { return a.to.start * (maxArrows / 2) / d.length }
		slices.SortStableFunc(arrows, func(a, b arrow) int {
			return cmp.Or(cmp.Compare(period(a), period(b)), cmp.Compare(b.to.waiting, a.to.waiting))
		})
		arrows = slices.CompactFunc(arrows, func(a, b arrow) bool { return period(a) == period(b) })
	}
	for _, a := range arrows {
		x1, y1, x2, y2 := d.x(a.from.stop), barTop(a.from.row), d.x(a.to.start), barTop(a.to.row)
		if a.from.row < a.to.row {
			y1 += barHeight
		} else {
			y2 += barHeight
		}
		// Leaning into both bars keeps apart the arrows that leave or arrive at one moment.
		x1 -= min(8, (x1-d.x(a.from.start))/2)
		x2 += min(8, (d.x(a.to.stop)-x2)/2)
		middle := (y1 + y2) / 2
		d.printf(`<path d="M%.1f %.1fC%.1f %.1f %.1f %.1f %.1f %.1f" fill="none" stroke="%s" stroke-width="1.1" opacity="0.8" marker-end="url(#head)"/>`,
			x1, y1, x1, middle, x2, middle, x2, y2, inkColour)
	}
	return caption
}

func (d *drawing) legend(y float64) {
	x := 16.0
	entry := func(colour, text string) {
		width := float64(32 + charWidth*utf8.RuneCountInString(text))
		if x+width > pageWidth {
			x, y = 16, y+lineHeight
		}
		d.rect(x, y-10, 12, 12, colour)
		d.text(x+17, y, "", text)
		x += width
	}
	for i, name := range d.named {
		entry(palette[i], plain(name, 22))
	}
	if len(d.names) > len(d.named) {
		entry(otherColour, "other ops")
	}
	entry(waitingColour, "waiting for another stream")
	if slices.ContainsFunc(d.bars, func(b bar) bool { return b.failed }) {
		entry(failedColour, "failed")
	}
}
