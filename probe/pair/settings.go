package pair

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
)

// settings returns what makes a job use the rails that work, for each node.
func (s *session) settings() []probe.NodeSettings {
	rails := lists.Filter(railsOf(s.trials), func(t *trial) bool { return t.carries && t.failure == nil && !t.spare || t.alternative != nil })
	if !s.wholeFabric() || len(rails) == 0 {
		return nil
	}
	rails = fastest(rails)
	crossings := s.crossings()
	railsCross := len(crossings.isolated)+len(crossings.broken) == 0
	if !railsCross && crossed(rails) {
		return nil // No setting lines such rails up.
	}
	return []probe.NodeSettings{settingsOf(local, rails, railsCross), settingsOf(remote, rails, railsCross)}
}

// fastest returns the rails that a job should use. It must not mix link layers, and a slow rail would hold the others back.
func fastest(rails []*trial) []*trial {
	best := slices.MaxFunc(rails, func(a, b *trial) int { return cmp.Compare(a.sides[local].RateGbps, b.sides[local].RateGbps) }).sides[local]
	return lists.Filter(rails, func(t *trial) bool {
		return t.sides[local].LinkLayer == best.LinkLayer && t.sides[local].RateGbps == best.RateGbps
	})
}

func settingsOf(at int, rails []*trial, railsCross bool) probe.NodeSettings {
	var ports, gids, pkeys []string
	for _, t := range rails {
		side := cmp.Or(t.alternative, &t.path).sides[at]
		ports, gids, pkeys = lists.AddNew(ports, side.name()), lists.AddNew(gids, strconv.Itoa(side.gid.Index)), lists.AddNew(pkeys, strconv.Itoa(side.pkeyIndex))
	}
	settings := probe.NodeSettings{Host: rails[0].sides[at].end.host()}
	set := func(name, value string) {
		settings.Variables = append(settings.Variables, probe.Variable{Name: name, Value: value})
	}
	set("NCCL_IB_HCA", "="+strings.Join(ports, ","))
	if railsCross {
		set("NCCL_CROSS_NIC", "2")
	} else {
		set("NCCL_CROSS_NIC", "0")
	}
	// Each of these holds for all of a node's NICs, so where they differ the library must be left to choose.
	if rails[0].sides[at].IsEthernet() && len(gids) == 1 {
		set("NCCL_IB_GID_INDEX", gids[0])
	}
	if len(pkeys) == 1 && pkeys[0] != "0" {
		set("NCCL_IB_PKEY", pkeys[0])
	}
	working := cmp.Or(rails[0].alternative, &rails[0].path)
	if working.trafficClass != 0 {
		set("NCCL_IB_TC", strconv.Itoa(working.trafficClass))
	}
	if working.sl != 0 {
		set("NCCL_IB_SL", strconv.Itoa(working.sl))
	}
	set("UCX_NET_DEVICES", strings.Join(ports, ","))
	return settings
}
