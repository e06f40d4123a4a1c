package describe

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/pairrun"
)

func jobSettings(run *pairrun.Run) (settings []probe.NodeSettings) {
	works := func(t *pairrun.Trial) bool {
		return t.Carries && t.Failure == nil && !t.SharesPort || t.Alternative != nil
	}
	rails := lists.Filter(run.Rails(), works)
	if !run.WholeFabric() || len(rails) == 0 {
		return nil
	}
	rails = pairrun.Fastest(rails)
	isolated, broken := run.Crossings()
	apart, crossNIC := len(isolated)+len(broken) > 0 || run.SparedBusy, 2
	if apart {
		crossNIC = 0
	}
	if apart && !run.SparedBusy && pairrun.KnownOutOfOrder(rails) {
		return nil // No setting lines such rails up.
	}
	paths := lists.Map(rails, func(t *pairrun.Trial) *pairrun.Path { return cmp.Or(t.Alternative, &t.Path) })
	for at, e := range run.Ends {
		var ports []string
		var gids, pkeys []int
		for _, path := range paths {
			side := path.Sides[at]
			ports, gids, pkeys = lists.AddNew(ports, side.Name()), lists.AddNew(gids, side.GID.Index), lists.AddNew(pkeys, side.PKeyIndex)
		}
		list := strings.Join(ports, ",")
		variables := []probe.Variable{{Name: "NCCL_IB_HCA", Value: "=" + list}, {Name: "NCCL_CROSS_NIC", Value: strconv.Itoa(crossNIC)}}
		setIf := func(needed bool, name string, value int) {
			if needed {
				variables = append(variables, probe.Variable{Name: name, Value: strconv.Itoa(value)})
			}
		}
		// Each of these holds for all of a node's NICs, so where they differ the library must be left to choose.
		missed := slices.ContainsFunc(paths, func(p *pairrun.Path) bool { return ncclsOwnGID(p.Sides[at]) != p.Sides[at].GID.Index })
		setIf(len(gids) == 1 && paths[0].Sides[at].IsEthernet() && missed, "NCCL_IB_GID_INDEX", gids[0])
		setIf(len(pkeys) == 1 && pkeys[0] != 0, "NCCL_IB_PKEY", pkeys[0])
		setIf(paths[0].TrafficClass != 0, "NCCL_IB_TC", paths[0].TrafficClass)
		setIf(paths[0].SL != 0, "NCCL_IB_SL", paths[0].SL)
		if !run.UCXOverTCP {
			variables = append(variables, probe.Variable{Name: jobenv.UCXDevices, Value: list})
		}
		if !run.UCXOverTCP && apart && paths[0].Sides[at].IsEthernet() && run.RailsShareSubnets() {
			variables = append(variables, probe.Variable{Name: "UCX_IB_ROCE_LOCAL_SUBNET", Value: "y"})
		}
		settings = append(settings, probe.NodeSettings{Host: e.Host, Variables: variables})
	}
	return settings
}

// ncclsOwnGID returns the index that NCCL takes unless it is given one. A pinned index breaks when addresses change.
func ncclsOwnGID(side pairrun.Side) int {
	version, err := jobenv.ParseVersion(side.End.Node.Host.Versions[facts.VersionNCCL])
	if job := side.End.Job; job != nil {
		version.Minor = job.NCCLMinor
	} else if err != nil {
		version.Minor = jobenv.NewestMinor
	}
	return (&jobenv.Settings{Version: version}).NCCLChoice(facts.Port{Port: &side.VerbsPort.Port}).GIDIndex
}
