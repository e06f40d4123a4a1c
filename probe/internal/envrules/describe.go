package envrules

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
)

// Describe returns what NCCL and UCX would do on each node, with the nodes that come out alike together.
func Describe(nodes []*jobenv.Settings) []probe.EnvGroup {
	var groups []probe.EnvGroup
	index := map[string]int{}
	for _, s := range nodes {
		group := describe(s)
		key, _ := json.Marshal(group) // It holds only strings and finite numbers.
		if _, seen := index[string(key)]; !seen {
			index[string(key)] = len(groups)
			groups = append(groups, group)
		}
		same := &groups[index[string(key)]]
		same.Hosts = append(same.Hosts, s.Node.Title())
	}
	return groups
}

func describe(s *jobenv.Settings) probe.EnvGroup {
	group := probe.EnvGroup{NCCLVersion: s.Version.String(), Settings: []probe.EnvSetting{}, Ports: []probe.EnvPort{}, SocketInterfaces: s.SocketInterfaces()}
	for i, setting := range slices.Concat(s.List, s.Overridden) {
		group.Settings = append(group.Settings, probe.EnvSetting{
			Name: setting.Name, Value: setting.Value, Origin: setting.Origin, Unknown: setting.Unknown, Overridden: i >= len(s.List),
		})
	}
	slices.SortStableFunc(group.Settings, func(a, b probe.EnvSetting) int { return strings.Compare(a.Name, b.Name) })
	nccl, ucx := s.NCCLPorts(), s.UCXPorts()
	for _, port := range s.Node.Ports(s.Fabric().Tree()) {
		entry := probe.EnvPort{
			Device: port.Device.Name, Port: port.Number, Fabric: holds(s.Fabric().Ports, port), Active: port.Active(), LinkLayer: port.LinkLayer,
			NCCL: describeGID(s.Node, nccl, port), UCX: describeGID(s.Node, ucx, port),
		}
		if port.LinkUp() {
			entry.RateGbps = new(port.RateGbps)
		}
		if distance := s.GPUDistance(port); distance != pcie.Unplaced {
			entry.GPUClass = distance.String()
		}
		if entry.Fabric || entry.Active {
			group.Ports = append(group.Ports, entry)
		}
	}
	return group
}

func describeGID(node *facts.Node, choices []jobenv.Choice, port facts.Port) *probe.EnvGID {
	i := slices.IndexFunc(choices, func(c jobenv.Choice) bool { return c.Port.Port == port.Port })
	if i < 0 {
		return nil
	}
	gid, found := choices[i].GID()
	described := &probe.EnvGID{Index: choices[i].GIDIndex, Type: string(gid.Type), Empty: !found && port.GIDSlots > 0}
	switch {
	case !found || gid.Type == rdma.GIDInfiniBand:
	case gid.Address.IsLinkLocalUnicast():
		described.Subnet = "link-local"
	default:
		described.Subnet = node.Network.Prefix(gid).Masked().String()
	}
	return described
}

// Notes say what was assumed in judging a job on its nodes.
func Notes(nodes []*jobenv.Settings) []string {
	var notes []string
	note := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(notes, text) {
			notes = append(notes, text)
		}
	}
	for _, s := range nodes {
		for _, text := range s.Job.Notes {
			note("%s", text)
		}
		if !usesNCCL(s.Job) {
			note("The launch line sets only UCX variables and shows no sign of NCCL, so NCCL's choices are shown but not judged.")
		} else if s.Job.Options.NCCLVersion == "" {
			note("NCCL %s is assumed (%s). --nccl-version names another.", s.Version, s.Version.Basis)
		}
		if plugin := s.OtherNetwork(); plugin != "" {
			note("NCCL_NET=%s picks NICs by rules of its own, so NCCL's ports and GIDs are not judged.", plugin)
		}
		if unknown := s.Unknown("NCCL_IB_HCA", "NCCL_IB_GID_INDEX", "UCX_NET_DEVICES", "UCX_IB_GID_INDEX"); len(unknown) > 0 {
			note("The ports and GIDs are shown as they would be without %s.", prose.List(unknown))
		}
		if file := s.Topology; file != nil {
			note("Distances follow %s, which lists %s and %s.", file.Path, prose.Count(len(file.GPUs), "GPU"), prose.Count(len(file.NICs), "NIC"))
		}
		var strangers []string
		for _, setting := range s.List {
			if !envnames.Known(setting.Name) && envnames.Meant(setting.Name) == "" {
				strangers = append(strangers, setting.Name)
			}
		}
		if len(strangers) > 0 {
			note("Not known here, and perhaps meant for a plugin, a script or a newer release: %s.", prose.List(strangers))
		}
	}
	return notes
}
