package webpage

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/prose"
)

// The plot area within the chart's view box, which page.html also states.
const (
	plotLeft, plotRight = 52.0, 500.0
	plotTop, plotBottom = 26.0, 236.0
	sizeLabels          = 7
	curveColours        = 6
)

// sweep is one quantity over message sizes.
type sweep struct {
	name    string
	samples []sample
	// ceiling is 0 if there is none.
	ceiling float64
}

type sample struct {
	size  int
	value float64
}

type chart struct {
	Title, Unit      string
	X, Y, Ceilings   []mark
	Curves           []curve
	left, right, top float64
	// floor is the lowest power of ten on a logarithmic axis.
	floor       float64
	logarithmic bool
}

type mark struct {
	X, Y  float64
	Label string
}

type curve struct {
	Name, Class, Points string
	Dots                []mark
}

// newChart returns nil unless some sweep has two sizes. What a logarithmic axis cannot hold is left out.
func newChart(title, unit string, sweeps []sweep, logarithmic bool) *chart {
	c := &chart{Title: title, Unit: unit, logarithmic: logarithmic, left: math.Inf(1)}
	lowest, highest, drawable := math.Inf(1), 0.0, false
	for i := range sweeps {
		s := &sweeps[i]
		s.samples = slices.DeleteFunc(s.samples, func(p sample) bool { return p.size < 1 || p.value < 1e-9 || p.value > 1e12 })
		slices.SortStableFunc(s.samples, func(a, b sample) int { return a.size - b.size })
		for _, p := range s.samples {
			c.left, c.right = min(c.left, math.Log2(float64(p.size))), max(c.right, math.Log2(float64(p.size)))
			lowest, highest = min(lowest, p.value), max(highest, p.value, min(s.ceiling, 1e12))
			drawable = drawable || p.size != s.samples[0].size
		}
	}
	if !drawable || c.right == c.left {
		return nil
	}
	c.markValues(lowest, highest)
	step := math.Ceil((c.right - c.left) / sizeLabels)
	for power := math.Ceil(c.left); power <= c.right; power += step {
		c.X = append(c.X, mark{X: c.x(power), Label: strings.Replace(prose.Bytes(1<<min(int(power), 62)), "bytes", "B", 1)})
	}
	for _, s := range sweeps {
		c.draw(s)
	}
	return c
}

// markValues scales the upright axis to round numbers.
func (c *chart) markValues(lowest, highest float64) {
	var values []float64
	if c.logarithmic {
		c.floor = math.Floor(math.Log10(lowest))
		c.top = max(math.Ceil(math.Log10(highest)), c.floor+1)
		for power := c.floor; power <= c.top; power++ {
			values = append(values, math.Pow(10, power))
		}
	} else {
		step := roundStep(highest / 5)
		steps := math.Floor(highest*1.04/step) + 1 // room for the ceiling's label
		c.top = steps * step
		for i := range int(steps) + 1 {
			values = append(values, float64(i)*step)
		}
	}
	for _, value := range values {
		c.Y = append(c.Y, mark{Y: c.y(value), Label: strconv.FormatFloat(value, 'f', -1, 32)})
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

func (c *chart) draw(s sweep) {
	if len(s.samples) == 0 {
		return
	}
	line := curve{Name: s.name, Class: fmt.Sprint("curve", len(c.Curves)%curveColours)}
	var points []string
	for _, p := range s.samples {
		dot := mark{c.x(math.Log2(float64(p.size))), c.y(p.value), fmt.Sprintf("%s, %s: %s %s", s.name, prose.Bytes(int64(p.size)), prose.Figure(p.value), c.Unit)}
		line.Dots, points = append(line.Dots, dot), append(points, fmt.Sprintf("%g,%g", dot.X, dot.Y))
	}
	line.Points = strings.Join(points, " ")
	c.Curves = append(c.Curves, line)
	if ceiling := (mark{Y: c.y(s.ceiling), Label: "ceiling " + prose.Rate(s.ceiling)}); s.ceiling > 0 && !slices.Contains(c.Ceilings, ceiling) {
		c.Ceilings = append(c.Ceilings, ceiling)
	}
}

func (c *chart) x(power float64) float64 {
	return tenths(plotLeft + (power-c.left)/(c.right-c.left)*(plotRight-plotLeft))
}

func (c *chart) y(value float64) float64 {
	if c.logarithmic {
		value = math.Log10(value)
	}
	return tenths(plotBottom - min((value-c.floor)/(c.top-c.floor), 1)*(plotBottom-plotTop))
}

func tenths(x float64) float64 { return math.Round(x*10) / 10 }
