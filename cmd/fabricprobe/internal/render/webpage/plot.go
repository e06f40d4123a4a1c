package webpage

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/internal/prose"
)

// The plot area within the chart's view box, which page.html also states.
const (
	plotLeft, plotRight = 52.0, 500.0
	plotTop, plotBottom = 26.0, 236.0
	sizeLabels          = 7
	curveColours        = 6
)

// plot is a chart with everything given its place.
type plot struct {
	document.Chart
	X, Y, Ceilings   []mark
	Lines            []line
	left, right, top float64
	// floor is the lowest power of ten on a logarithmic axis.
	floor float64
}

type mark struct {
	X, Y  float64
	Label string
}

type line struct {
	Name, Class, Points string
	Dots                []mark
}

// newPlot leaves out what a logarithmic axis cannot hold, and returns nil unless two samples remain.
func newPlot(chart document.Chart) *plot {
	p := &plot{Chart: chart, left: math.Inf(1)}
	lowest, highest := math.Inf(1), 0.0
	for i := range p.Curves {
		curve := &p.Curves[i]
		curve.Samples = slices.DeleteFunc(curve.Samples, func(s document.Sample) bool {
			if p.OverTime { // An outage is a rate of zero.
				return s.At < 0 || s.At > 1e9 || s.Value < 0 || s.Value > 1e12
			}
			return s.At < 1 || s.Value < 1e-9 || s.Value > 1e12
		})
		slices.SortStableFunc(curve.Samples, func(a, b document.Sample) int { return a.At - b.At })
		for _, s := range curve.Samples {
			p.left, p.right = min(p.left, p.place(s)), max(p.right, p.place(s))
			lowest, highest = min(lowest, s.Value), max(highest, s.Value, min(curve.Ceiling, 1e12))
		}
	}
	if p.right <= p.left {
		return nil
	}
	p.markValues(lowest, max(highest, 1e-9))
	if p.OverTime {
		p.markTimes()
	} else {
		p.markSizes()
	}
	for _, curve := range p.Curves {
		p.draw(curve)
	}
	return p
}

// place is where a sample lies on the level axis, before scaling.
func (p *plot) place(s document.Sample) float64 {
	if p.OverTime {
		return float64(s.At)
	}
	return math.Log2(float64(s.At))
}

func (p *plot) markSizes() {
	step := math.Ceil((p.right - p.left) / sizeLabels)
	for power := math.Ceil(p.left); power <= p.right; power += step {
		p.X = append(p.X, mark{X: p.x(power), Label: strings.Replace(prose.Bytes(1<<min(int(power), 62)), "bytes", "B", 1)})
	}
}

func (p *plot) markTimes() {
	unit, name := 1.0, "s"
	switch {
	case p.right > 5*3600:
		unit, name = 3600, "h"
	case p.right > 5*60:
		unit, name = 60, "min"
	}
	step := max(roundStep(p.right/unit/sizeLabels), 1)
	for count := math.Ceil(p.left/unit/step) * step; count*unit <= p.right; count += step {
		p.X = append(p.X, mark{X: p.x(count * unit), Label: fmt.Sprintf("%.0f %s", count, name)})
	}
}

// markValues scales the upright axis to round numbers.
func (p *plot) markValues(lowest, highest float64) {
	var values []float64
	if p.Logarithmic {
		p.floor = math.Floor(math.Log10(lowest))
		p.top = max(math.Ceil(math.Log10(highest)), p.floor+1)
		for power := p.floor; power <= p.top; power++ {
			values = append(values, math.Pow(10, power))
		}
	} else {
		step := roundStep(highest / 5)
		steps := math.Floor(highest*1.04/step) + 1 // room for the ceiling's label
		p.top = steps * step
		for i := range int(steps) + 1 {
			values = append(values, float64(i)*step)
		}
	}
	for _, value := range values {
		p.Y = append(p.Y, mark{Y: p.y(value), Label: strconv.FormatFloat(value, 'f', -1, 32)})
	}
}

// roundStep returns the next 1, 2 or 5 times a power of ten.
func roundStep(least float64) float64 {
	unit := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*unit >= least {
			return factor * unit
		}
	}
	return 10 * unit
}

func (p *plot) draw(curve document.Curve) {
	if len(curve.Samples) == 0 {
		return
	}
	drawn := line{Name: curve.Name, Class: fmt.Sprint("curve", len(p.Lines)%curveColours)}
	var points []string
	for _, s := range curve.Samples {
		at := prose.Bytes(int64(s.At))
		if p.OverTime {
			at = (time.Duration(s.At) * time.Second).String()
		}
		dot := mark{p.x(p.place(s)), p.y(s.Value), fmt.Sprintf("%s, %s: %s %s", curve.Name, at, prose.Figure(s.Value), p.Unit)}
		drawn.Dots, points = append(drawn.Dots, dot), append(points, fmt.Sprintf("%g,%g", dot.X, dot.Y))
	}
	drawn.Points = strings.Join(points, " ")
	p.Lines = append(p.Lines, drawn)
	ceiling := mark{Y: p.y(curve.Ceiling), Label: "ceiling " + prose.Rate(curve.Ceiling)}
	if curve.Ceiling > 0 && !slices.Contains(p.Ceilings, ceiling) {
		p.Ceilings = append(p.Ceilings, ceiling)
	}
}

func (p *plot) x(place float64) float64 {
	return prose.Tenths(plotLeft + (place-p.left)/(p.right-p.left)*(plotRight-plotLeft))
}

func (p *plot) y(value float64) float64 {
	if p.Logarithmic {
		value = math.Log10(value)
	}
	return prose.Tenths(plotBottom - min((value-p.floor)/(p.top-p.floor), 1)*(plotBottom-plotTop))
}
