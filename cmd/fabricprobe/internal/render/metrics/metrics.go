// Package metrics prints a report in Prometheus's text format, for node_exporter's textfile collector.
//
// Every metric is a gauge in base units, and every series has the labels command and host, so that
// the files of different commands can lie in one folder. What a report does not know has no series.
package metrics

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	"fabricprobe/probe"
)

// Write prints a settled report.
func Write(w io.Writer, report *probe.Report) error {
	s := &set{command: report.Command, host: report.Host, families: map[string]*dto.MetricFamily{}, series: map[string]*dto.Gauge{}}
	for _, add := range []func(*set, *probe.Report){
		addVerdict, addNode, addHealth, addCompute, addTree, addComparison, addLinks, addFleet, addGPUTests, addBinding, addTraffic,
	} {
		add(s, report)
	}
	out := bufio.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(s.families)) {
		if _, err := expfmt.MetricFamilyToText(out, s.families[name]); err != nil {
			return err
		}
	}
	return out.Flush()
}

// set holds each series once, since the collector refuses a series that comes twice.
type set struct {
	command, host string
	families      map[string]*dto.MetricFamily
	series        map[string]*dto.Gauge
}

// gauge is a metric's name, without the common prefix, and its help.
type gauge struct{ name, help string }

// labels holds the host that a series is about, if it is not the report's, and further names and values in turn.
type labels struct {
	host  string
	pairs []string
}

func with(pairs ...string) labels           { return labels{pairs: pairs} }
func on(host string) labels                 { return labels{host: host} }
func (l labels) and(pairs ...string) labels { return labels{l.host, slices.Concat(l.pairs, pairs)} }

// at returns a series' value, which starts at 0.
func (s *set) at(g gauge, l labels) *float64 {
	pairs := append([]string{"command", s.command, "host", cmp.Or(l.host, s.host)}, l.pairs...)
	key := fmt.Sprintf("%s%q", g.name, pairs)
	if s.series[key] == nil {
		if s.families[g.name] == nil {
			s.families[g.name] = &dto.MetricFamily{Name: new("fabricprobe_" + g.name), Help: &g.help, Type: dto.MetricType_GAUGE.Enum()}
		}
		metric := &dto.Metric{Gauge: &dto.Gauge{Value: new(0.0)}}
		for pair := range slices.Chunk(pairs, 2) {
			metric.Label = append(metric.Label, &dto.LabelPair{Name: &pair[0], Value: &pair[1]})
		}
		s.series[key], s.families[g.name].Metric = metric.Gauge, append(s.families[g.name].Metric, metric)
	}
	return s.series[key].Value
}

// put replaces any earlier value of the same series.
func (s *set) put(g gauge, l labels, value float64) { *s.at(g, l) = value }

func (s *set) count(g gauge, l labels) { *s.at(g, l)++ }

func (s *set) flag(g gauge, l labels, value bool) {
	s.put(g, l, 0)
	if value {
		s.put(g, l, 1)
	}
}

// rate takes Gb/s, or nil for unknown.
func (s *set) rate(g gauge, l labels, gbps *float64) {
	const bytesPerGigabit = 1e9 / 8
	if gbps != nil {
		s.put(g, l, *gbps*bytesPerGigabit)
	}
}

func port(device string, number int) []string {
	return []string{"device", device, "port", fmt.Sprint(number)}
}

func addVerdict(s *set, r *probe.Report) {
	s.put(gauge{"report_info", "The build that wrote the report. Always 1."}, with("version", r.Version), 1)
	if !r.Time.IsZero() {
		s.put(gauge{"report_timestamp_seconds", "When the report was made."}, with(), float64(r.Time.Unix()))
	}
	for _, verdict := range []probe.Verdict{probe.VerdictFail, probe.VerdictWarn, probe.VerdictIncomplete, probe.VerdictPass} {
		s.flag(gauge{"verdict", "1 for the report's verdict, and 0 for the others."},
			with("verdict", string(verdict)), verdict == r.Verdict)
	}
	for _, severity := range []probe.Severity{probe.Fail, probe.Warn, probe.Info} {
		s.put(gauge{"findings", "Findings of each severity."}, with("severity", string(severity)), float64(r.Count(severity)))
	}
	for _, f := range r.Findings {
		subjects := slices.Compact(slices.Sorted(slices.Values(f.Subjects)))
		if len(subjects) == 0 {
			subjects = []string{""}
		}
		for _, subject := range subjects {
			s.count(gauge{"finding", "Findings of a rule that blame a part."},
				on(f.Host).and("rule", f.Rule, "severity", string(f.Severity), "subject", subject))
		}
	}
	for _, u := range r.Unchecked {
		s.put(gauge{"rule_unchecked", "1 for a rule that had something to judge and could not."}, on(u.Host).and("rule", u.Rule), 1)
	}
	s.put(gauge{"ignored_findings", "Findings accepted by --ignore or the site file."}, with(), float64(len(r.Ignored)))
}
