package jobenv

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// The variables that decide whether UCX can reach another node.
const (
	UCXTLS     = "UCX_TLS"
	UCXDevices = "UCX_NET_DEVICES"
	UCXGID     = "UCX_IB_GID_INDEX"
)

// ucxAliases gives the transports that each name in UCX_TLS stands for, beside any of its own name.
var ucxAliases = map[string]string{
	"mm": "posix sysv xpmem", "sm": "posix sysv xpmem knem cma", "shm": "posix sysv xpmem knem cma",
	"ib": "rc_verbs ud_verbs rc_mlx5 ud_mlx5 dc_mlx5 gga_mlx5 srd rc_gda",
	"ud": "ud_mlx5 ud_verbs", "ud_v": "ud_verbs", "ud_x": "ud_mlx5",
	"rc": "rc_mlx5 rc_verbs", "rc_v": "rc_verbs", "rc_x": "rc_mlx5", "dc": "dc_mlx5", "dc_x": "dc_mlx5", "gga": "gga_mlx5",
	"cuda": "cuda_copy cuda_ipc gdr_copy", "rocm": "rocm_copy rocm_ipc rocm_gdr", "ze": "ze_copy ze_ipc ze_gdr",
	"gaudi": "gaudi_gdr", "ugni": "ugni_smsg ugni_udt ugni_rdma",
}

// ucxUnaliased are the names that no alias covers. The last three are of releases before 1.11.
var ucxUnaliased = []string{"all", "self", "tcp", "cm", "rdmacm", "sockcm"}

// AllowList is the value of UCX_TLS or UCX_NET_DEVICES.
type AllowList struct {
	Exclude bool
	// Names is empty if everything is allowed.
	Names []string
}

func parseAllowList(text string, mayExclude bool) (list AllowList) {
	if mayExclude {
		text, list.Exclude = strings.CutPrefix(text, "^")
	}
	list.Names = strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
	if slices.Equal(list.Names, []string{"all"}) {
		return AllowList{Exclude: list.Exclude}
	}
	return list
}

func (l AllowList) allows(matches func(string) bool) bool {
	return len(l.Names) == 0 || slices.ContainsFunc(l.Names, matches) != l.Exclude
}

// Transports returns UCX_TLS.
func (s *Settings) Transports() AllowList { return parseAllowList(s.Text(UCXTLS), true) }

// HasTransport reports whether UCX_TLS allows any of the transports that a name or alias stands for.
func (s *Settings) HasTransport(name string) bool {
	return slices.ContainsFunc(strings.Fields(cmp.Or(ucxAliases[name], name)), func(transport string) bool {
		return s.Transports().allows(func(entry string) bool { return standsFor(entry, transport) })
	})
}

func standsFor(entry, transport string) bool {
	return strings.TrimPrefix(entry, `\`) == transport || slices.Contains(strings.Fields(ucxAliases[entry]), transport)
}

// IsTransport reports whether UCX knows an entry of UCX_TLS.
func IsTransport(entry string) bool {
	name := strings.TrimSuffix(strings.TrimPrefix(entry, `\`), ":aux")
	transports := strings.Fields(strings.Join(slices.Collect(maps.Values(ucxAliases)), " "))
	return ucxAliases[name] != "" || slices.Contains(transports, name) || slices.Contains(ucxUnaliased, name)
}

// Devices returns UCX_NET_DEVICES.
func (s *Settings) Devices() AllowList { return s.ucx(s.ucxVersions()[0]).devices }

// deviceMatches reports whether an entry of UCX_NET_DEVICES stands for a port. Names are exact.
func (u ucx) deviceMatches(entry string, port facts.Port) bool {
	before, rest, _ := strings.Cut(entry, "[")
	span, after, isRange := strings.Cut(rest, "]")
	low, high, _ := strings.Cut(span, "-")
	names := []string{port.Name()}
	if u.minor >= LooseNamesSince {
		names = append(names, port.Device.Name)
	}
	return slices.ContainsFunc(names, func(name string) bool {
		if !isRange || u.minor < rangesSince {
			return name == entry
		}
		middle, starts := strings.CutPrefix(name, before)
		middle, ends := strings.CutSuffix(middle, after)
		n, err := strconv.Atoi(middle)
		return starts && ends && err == nil && leadingInt(low) <= n && n <= leadingInt(high)
	})
}

func (s *Settings) ucxPorts(usable []facts.Port) []Choice {
	u, overRDMA := s.ucx(s.ucxVersions()[0]), s.HasTransport("ib")
	return lists.Map(lists.Filter(usable, func(port facts.Port) bool { return overRDMA && u.takes(port) }), s.ucxChoice)
}

func (u ucx) takes(port facts.Port) bool {
	return !port.Device.IWARP && u.devices.allows(func(entry string) bool { return u.deviceMatches(entry, port) })
}

func (s *Settings) ucxChoice(port facts.Port) Choice {
	if index, err := strconv.Atoi(strings.TrimSpace(s.Text(UCXGID))); err == nil && index >= 0 {
		return Choice{Port: port, GIDIndex: index, Forced: true}
	}
	if !port.IsEthernet() || len(port.GIDs) == 0 {
		return Choice{Port: port}
	}
	// RoCE v2 before v1, and within each IPv4, then global IPv6, then link-local.
	rank := func(gid rdma.GID) int {
		n := 0
		if gid.Type != rdma.GIDRoCEv2 {
			n = 3
		}
		switch {
		case gid.Address.Is4():
			return n
		case gid.Address.IsLinkLocalUnicast():
			return n + 2
		}
		return n + 1
	}
	return Choice{Port: port, GIDIndex: slices.MinFunc(port.GIDs, func(a, b rdma.GID) int { return rank(a) - rank(b) }).Index}
}
