package describe

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/rdma"
)

// Env returns what NCCL and UCX would do on each node, with the nodes that come out alike together.
func Env(nodes []*jobenv.Settings) []probe.EnvGroup {
	outcome := func(s *jobenv.Settings) string {
		key, _ := json.Marshal(describeEnv(s)) // It holds only strings and finite numbers.
		return string(key)
	}
	return lists.Map(lists.GroupBy(nodes, outcome), func(same []*jobenv.Settings) probe.EnvGroup {
		group := describeEnv(same[0])
		group.Hosts = lists.Map(same, func(s *jobenv.Settings) string { return s.Node.Title() })
		return group
	})
}

func describeEnv(s *jobenv.Settings) probe.EnvGroup {
	group := probe.EnvGroup{
		NCCLVersion: s.Version.String(), Settings: []probe.EnvSetting{}, Ports: []probe.EnvPort{}, SocketInterfaces: s.SocketNames(),
	}
	if s.Node.Has(facts.PartRDMA) && len(s.Job.Unread) == 0 && len(s.Unknown(jobenv.UCXTLS, jobenv.UCXDevices, jobenv.UCXGID)) == 0 {
		group.UCXOutcome = string(s.UCX.Outcome)
	}
	for i, setting := range slices.Concat(s.List, s.Overridden) {
		group.Settings = append(group.Settings, probe.EnvSetting{
			Name: setting.Name, Value: setting.Value, Origin: setting.Origin, Unknown: setting.Unknown, Overridden: i >= len(s.List),
		})
	}
	slices.SortStableFunc(group.Settings, func(a, b probe.EnvSetting) int { return strings.Compare(a.Name, b.Name) })
	for _, port := range s.Ports {
		entry := probe.EnvPort{
			Device: port.Device.Name, Port: port.Number, Fabric: slices.Contains(s.Fabric.Ports, port), Active: port.MayBeActive(),
			LinkLayer: port.LinkLayer, NCCL: describeChoice(s.Node, s.NCCLPorts, port), UCX: describeChoice(s.Node, s.UCXPorts, port),
			RateGbps: ifKnown(port.LinkUp(), port.RateGbps),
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

func describeChoice(node *facts.Node, choices []jobenv.Choice, port facts.Port) *probe.EnvGID {
	choice, taken := lists.Find(choices, func(c jobenv.Choice) bool { return c.Port == port })
	if !taken {
		return nil
	}
	gid, found := choice.GID()
	described := &probe.EnvGID{Index: choice.GIDIndex, Type: string(gid.Type), Empty: !found && port.GIDSlots > 0}
	switch {
	case !found || gid.Type == rdma.GIDInfiniBand:
	case gid.Address.IsLinkLocalUnicast():
		described.Subnet = "link-local"
	default:
		described.Subnet = node.Network.Prefix(gid).Masked().String()
	}
	return described
}

// EnvNotes say what was assumed in judging a job on its nodes.
func EnvNotes(nodes []*jobenv.Settings) (notes []string) {
	note := func(format string, args ...any) { notes = lists.AddNew(notes, fmt.Sprintf(format, args...)) }
	for _, s := range nodes {
		notes = lists.AddNew(notes, s.Job.Notes...)
		if !s.Job.MayUseNCCL() {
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
		if t := s.Topology; t != nil {
			note("Distances follow %s, which lists %s and %s.", t.Path, prose.Count(len(t.GPUs), "GPU"), prose.Count(len(t.NICs), "NIC"))
		}
		names := lists.Map(s.List, func(setting jobenv.Setting) string { return setting.Name })
		names = lists.Filter(names, func(name string) bool { return !envnames.Known(name) && envnames.CorrectSpelling(name) == "" })
		if len(names) > 0 {
			note("Not known here, and perhaps meant for a plugin, a script or a newer release: %s.", prose.List(names))
		}
	}
	return notes
}
