package rdmacheck

import (
	"fmt"
	"math"
	"slices"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/rdma"
)

var _ = Health.Add(portCheck{Order: 120, Rules: check.Rules{Cable}, Run: judge.optics})

// dark is the light, in milliwatts, of a lane that is not in use: -30 dBm.
const dark = 0.001

func (j judge) optics() {
	const readingsShown = 4
	for _, w := range j.wires(j.Fabric.Ports) {
		if w.Link.OpticsUnread != "" && w.port.Device.Parent == "" {
			j.Skip(Cable, w.Link.OpticsUnread, w.port.Name())
		}
		var alarms, warnings []string
		for _, reading := range w.Link.Optics {
			// A port may use only some of a module's lanes. One that is down says so itself.
			switch unused := reading.What != rdma.Celsius && reading.Value <= dark; {
			case unused:
			case reading.Alarm.Excludes(reading.Value):
				alarms = append(alarms, describeReading(reading, "alarm", reading.Alarm))
			case reading.Warning.Excludes(reading.Value):
				warnings = append(warnings, describeReading(reading, "warning", reading.Warning))
			}
		}
		finding := Cable.Finding(probe.Warn, "The transceiver of "+w.port.Name()+" is outside its own limits.", w.port.Name())
		if len(alarms) == 0 {
			finding.Severity, finding.Summary = probe.Info, "The transceiver of "+w.port.Name()+" is near its own limits."
		}
		if evidence := slices.Concat(alarms, warnings); len(evidence) > 0 {
			j.add(finding, evidence[:min(len(evidence), readingsShown)], prose.Command("ethtool -m %s", w.Name),
				"# For weak received light, clean the fibre at both ends. For heat, check the airflow. Otherwise replace the transceiver.")
		}
	}
}

func describeReading(r rdma.Reading, kind string, limits rdma.Range) string {
	limit := min(max(r.Value, limits.Low), limits.High)
	if r.What == rdma.Celsius {
		return fmt.Sprintf("It is at %.0f C, and its %s limit is %.0f C.", r.Value, kind, limit)
	}
	return fmt.Sprintf("Lane %d's %s is %.1f dBm, and its %s limit is %.1f dBm.", r.Lane, r.What, 10*math.Log10(r.Value), kind,
		10*math.Log10(limit))
}
