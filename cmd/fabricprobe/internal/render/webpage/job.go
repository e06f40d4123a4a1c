package webpage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func linkState(active, fabric bool, gbps *float64) cell {
	if active && gbps != nil {
		return linkRate(*gbps)
	}
	return when(!active, portState("down", false, fabric))
}

func addEnv(p *page, r *probe.Report) {
	var blocks []block
	for _, group := range r.Env {
		settings := newTable("Variable", "Value", "From", "")
		for _, s := range group.Settings {
			remark := when(s.Unknown, graded("known only at run time", faint))
			if s.Overridden {
				remark = graded("overridden", faint)
			}
			settings.add(text(s.Name), sentence(s.Value), text(s.Origin), remark)
		}
		ports := newTable("Port", "Role", ">Link", "Layer", "GPU path", "NCCL takes", "UCX takes")
		for _, port := range group.Ports {
			ports.add(text(portName(port.Device, port.Port)), role(port.Fabric), linkState(port.Active, port.Fabric, port.RateGbps),
				text(port.LinkLayer), text(port.GPUClass), envGID(port.NCCL), envGID(port.UCX))
		}
		about := fmt.Sprintf("Judged as NCCL %s would take them.", group.NCCLVersion)
		if len(group.Settings) == 0 {
			about = "No NCCL or UCX variable is set."
		}
		blocks = append(blocks, block{Heading: prose.List(group.Hosts), Text: about, Table: settings}, block{Table: ports})
	}
	p.add("Job settings", blocks...)
}

func envGID(gid *probe.EnvGID) cell {
	if gid == nil {
		return graded("not this port", faint)
	}
	if gid.Empty {
		return graded(fmt.Sprintf("GID %d, empty", gid.Index), bad)
	}
	return text(strings.TrimSpace(fmt.Sprintf("GID %d %s %s", gid.Index, gid.Type, gid.Subnet)))
}

func addTraffic(p *page, r *probe.Report) {
	if r.Traffic == nil || len(r.Traffic.Ports) == 0 {
		return
	}
	ports := r.Traffic.Ports
	// Some drivers count only packets.
	amount := func(f probe.Flow) *uint64 { return f.Packets }
	if slices.ContainsFunc(ports, func(port probe.PortTraffic) bool { return port.Fabric && port.Sent.Bytes != nil }) {
		amount = func(f probe.Flow) *uint64 { return f.Bytes }
	}
	volumes := make([]float64, len(ports))
	for i, port := range ports {
		for _, count := range []*uint64{amount(port.Sent), amount(port.Received)} {
			if count != nil {
				volumes[i] += float64(*count)
			}
		}
	}
	busiest := slices.Max(volumes)
	t := newTable("Port", "Role", ">Link", ">Sent", ">Received", ">Peak sent", ">Peak received", "Beside the busiest", "", "Counters that grew")
	for i, port := range ports {
		var grown []string
		for _, name := range slices.Sorted(maps.Keys(port.Counters)) {
			grown = append(grown, fmt.Sprintf("%s +%d", name, port.Counters[name]))
		}
		t.add(text(portName(port.Device, port.Port)), role(port.Fabric), linkState(port.Active, port.Fabric, port.RateGbps), flow(port.Sent), flow(port.Received),
			known(port.Sent.PeakGbps, rate), known(port.Received.PeakGbps, rate), bar(volumes[i], busiest, good), when(port.Idle, graded("idle", poor)), list(grown))
	}
	p.add("Traffic", block{Text: when(r.Traffic.Seconds > 0, textf("Over %s s.", prose.Figure(r.Traffic.Seconds))).Text, Table: t})
}

func flow(f probe.Flow) cell {
	total := known(f.Packets, func(n uint64) cell { return textf("%d packets", n) })
	if f.Bytes != nil {
		total = text(prose.Bytes(int64(min(*f.Bytes, 1<<62))))
	}
	if f.Gbps != nil {
		return cell{Text: prose.Rate(*f.Gbps), Hint: total.Text}
	}
	return total
}
