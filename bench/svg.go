package main

import (
	"bytes"
	"fmt"
)

// The chart's layout, in pixels.
const (
	chartWidth, legendHeight = 760, 40
	plotLeft, plotWidth      = 50, 690
	panelHeight, plotHeight  = 210, 150
)

var lineStyles = [...]struct{ label, stroke string }{
	{"requests served", `stroke="#0072b2"`},
	{"requests refused or failed", `stroke="#e69f00" stroke-dasharray="6 3"`},
	{"items lost", `stroke="#c00000" stroke-dasharray="2 2"`},
}

func (t *timeline) lines() [len(lineStyles)]*series {
	return [...]*series{&t.served, &t.wasted, &t.lost}
}

// drawTimelines gives each a panel, on one scale.
func drawTimelines(timelines ...*timeline) []byte {
	var most int64
	for _, t := range timelines {
		for _, line := range t.lines() {
			for second := range line {
				most = max(most, line[second].Load())
			}
		}
	}
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="24">Each second:</text>
`, chartWidth, legendHeight+len(timelines)*panelHeight, plotLeft)
	for i, style := range lineStyles {
		x := plotLeft + 100 + 200*i
		fmt.Fprintf(&svg, `<path d="M%d 20h26" stroke-width="2" %s/><text x="%d" y="24">%s</text>`+"\n", x, style.stroke, x+32, style.label)
	}
	for i, t := range timelines {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n", plotLeft, legendHeight+25+i*panelHeight)
		drawPanel(&svg, t, (most/storyRate+1)*storyRate)
		svg.WriteString("</g>\n")
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

func drawPanel(svg *bytes.Buffer, t *timeline, top int64) {
	x := func(second float64) float64 { return second / storyLength * plotWidth }
	y := func(count int64) int64 { return plotHeight - count*plotHeight/top }
	fmt.Fprintf(svg, `<text y="-10" font-weight="bold">%s: %d served, %d refused or failed, %d lost</text>`+"\n",
		t.client, t.served.total(), t.wasted.total(), t.lost.total())
	fmt.Fprintf(svg, `<rect x="%.0f" width="%.0f" height="%d" fill="#eee"/><text x="%.0f" y="14">outage</text>`+"\n",
		x(outageBegins), x(outageEnds-outageBegins), plotHeight, x(outageBegins)+6)
	for _, count := range []int64{0, storyRate, top} {
		fmt.Fprintf(svg, `<path d="M0 %dh%d" stroke="#ccc"/><text x="-6" y="%d" text-anchor="end">%d</text>`+"\n", y(count), plotWidth, y(count)+4, count)
	}
	for second := 0.0; second <= storyLength; second += 10 {
		fmt.Fprintf(svg, `<text x="%.0f" y="%d" text-anchor="middle">%.0f s</text>`+"\n", x(second), plotHeight+16, second)
	}
	for i, line := range t.lines() {
		fmt.Fprintf(svg, `<polyline fill="none" stroke-width="2" %s points="`, lineStyles[i].stroke)
		for second := range line {
			fmt.Fprintf(svg, "%.0f,%d ", x(float64(second)+0.5), y(line[second].Load()))
		}
		svg.WriteString(`"/>` + "\n")
	}
}
