package render

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
)

func init() { sections = append(sections, printEnv) }

// envGroupsShown bounds the tables in text. JSON has them all.
const envGroupsShown = 4

func printEnv(p *page, r *probe.Report) {
	groups := r.Env[:min(len(r.Env), envGroupsShown)]
	for i, group := range groups {
		where := ""
		if len(r.Env) > 1 || len(group.Hosts) > 1 {
			where = " on " + shortList(group.Hosts)
		}
		if slices.ContainsFunc(groups, func(g probe.EnvGroup) bool { return !slices.Equal(g.Settings, group.Settings) }) {
			printEnvSettings(p, "Settings"+where, group.Settings)
		} else if i == 0 {
			printEnvSettings(p, "Settings", group.Settings)
		}
		if len(group.Ports) > 0 {
			p.heading("Ports and GIDs that the job would take" + where)
			printEnvPorts(p, group.Ports)
		}
	}
	if more := len(r.Env) - len(groups); more > 0 {
		p.linef("\n  and %s of nodes, which --json lists", prose.Count(more, "other group"))
	}
}

func printEnvSettings(p *page, title string, settings []probe.EnvSetting) {
	p.heading(title)
	if len(settings) == 0 {
		p.linef("  No NCCL or UCX variable is set.")
	}
	for _, s := range settings {
		about := s.Origin
		if s.Overridden {
			about += ", overridden"
		} else if s.Unknown {
			about += ", known only at run time"
		}
		const column = 44
		text := s.Name + "=" + s.Value
		if width(text)+width(about)+4 > pageWidth {
			p.linef("  %s", truncate(text, pageWidth-2))
			text = ""
		}
		p.linef("  %s%s  %s", text, strings.Repeat(" ", max(0, min(column, pageWidth-4-width(about))-width(text))), p.dim(about))
	}
}

func printEnvPorts(p *page, ports []probe.EnvPort) {
	rows := make([][]string, len(ports))
	for i, port := range ports {
		link, role := p.bad("down"), p.dim("other")
		if port.Active && port.RateGbps != nil {
			link = fmt.Sprintf("%g Gb/s %s", *port.RateGbps, port.LinkLayer)
		}
		if port.Fabric {
			role = "fabric"
		}
		ucx := describeEnvGID(p, port.UCX)
		if port.NCCL != nil && port.UCX != nil && *port.NCCL == *port.UCX {
			ucx = "the same"
		}
		rows[i] = []string{fmt.Sprintf("%s:%d", port.Device, port.Port), role, link, port.GPUClass, describeEnvGID(p, port.NCCL), ucx}
	}
	p.table([]string{"Port", "Role", "Link", "GPU", "NCCL", "UCX"}, rows)
}

func describeEnvGID(p *page, gid *probe.EnvGID) string {
	switch {
	case gid == nil:
		return p.dim("-")
	case gid.Empty:
		return p.bad(fmt.Sprintf("GID %d, empty", gid.Index))
	case gid.Subnet == "":
		return fmt.Sprintf("GID %d", gid.Index)
	}
	return fmt.Sprintf("GID %d %s %s", gid.Index, strings.TrimPrefix(gid.Type, "RoCE "), gid.Subnet)
}
