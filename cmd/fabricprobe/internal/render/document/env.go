package document

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

const envTopic, envGroupsShown = "Job settings", 4

func (b *builder) env(r *probe.Report) {
	groups, more := limited(b, r.Env, envGroupsShown)
	settingsDiffer := slices.ContainsFunc(groups, func(g probe.EnvGroup) bool { return !slices.Equal(g.Settings, groups[0].Settings) })
	for i, group := range groups {
		where := when(len(r.Env) > 1 || len(group.Hosts) > 1 || b.onPage(), " on "+b.medium.List(group.Hosts))
		if settingsDiffer || i == 0 {
			b.section(envTopic, "Settings"+when(settingsDiffer, where))
			b.table(Annotated, lists.Map(group.Settings, settingRow))
			if len(group.Settings) == 0 {
				b.paragraph(Plain, "No NCCL or UCX variable is set.")
			}
		}
		b.tableSection(envTopic, "Ports and GIDs that the job would take"+where, Grid, lists.Map(group.Ports, b.envPortRow))
		if b.onPage() {
			b.paragraph(Faint, fmt.Sprintf("The settings%s were judged as NCCL %s would take them.", where, group.NCCLVersion))
		}
	}
	if more > 0 {
		b.emptyLine()
		b.paragraph(Plain, "and "+prose.Count(more, "other group")+" of nodes, which --json lists")
	}
}

func settingRow(s probe.EnvSetting) row {
	about := s.Origin + cmp.Or(when(s.Overridden, ", overridden"), when(s.Unknown, ", known only at run time"))
	return row{left("Setting", s.Name+"="+s.Value), left("From", toned(Faint, about))}
}

func (b *builder) envPortRow(port probe.EnvPort) row {
	ucx := envGID(port.UCX)
	if port.NCCL != nil && port.UCX != nil && *port.NCCL == *port.UCX {
		ucx = cell("the same")
	}
	return row{
		left("Port", portName(port.Device, port.Port)), left("Role", portRole(port.Fabric)),
		left("Link", b.portLink(port.Active, port.Fabric, port.RateGbps, " "+port.LinkLayer)),
		left("GPU", port.GPUClass), left("NCCL", envGID(port.NCCL)), left("UCX", ucx),
	}
}

func envGID(gid *probe.EnvGID) Cell {
	switch {
	case gid == nil:
		return Cell{Text: "-", Tone: Faint, Hint: "not this port"}
	case gid.Empty:
		return toned(Bad, fmt.Sprintf("GID %d, empty", gid.Index))
	case gid.Subnet == "":
		return Cell{Text: fmt.Sprint("GID ", gid.Index), Hint: gid.Type}
	}
	return cell(fmt.Sprintf("GID %d %s %s", gid.Index, strings.TrimPrefix(gid.Type, "RoCE "), gid.Subnet))
}
