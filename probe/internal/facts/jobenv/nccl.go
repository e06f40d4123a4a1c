package jobenv

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// maxNCCLDevices is how many ports NCCL takes, and how many entries of a list it reads.
const maxNCCLDevices = 32

// NameList is the value of NCCL_IB_HCA or NCCL_SOCKET_IFNAME.
type NameList struct {
	Exclude, Exact bool
	Entries        []NameEntry
}

// NameEntry is a name, or the start of names, with a port or -1 for any.
type NameEntry struct {
	Name string
	Port int
}

// ParseNameList reads "[^][=]name[:port],...". The two marks hold for the whole list, and only in that order.
func ParseNameList(text string) (list NameList) {
	text, list.Exclude = strings.CutPrefix(text, "^")
	text, list.Exact = strings.CutPrefix(text, "=")
	for item := range strings.SplitSeq(text, ",") {
		parts := strings.Split(item, ":")
		entry := NameEntry{Name: parts[0], Port: -1}
		if len(parts) > 1 && parts[1] != "" {
			entry.Port = leadingInt(parts[1])
		}
		if entry.Name != "" && len(list.Entries) < maxNCCLDevices {
			list.Entries = append(list.Entries, entry)
		}
	}
	return list
}

// Matches reports whether an entry of the list stands for a port. port is -1 for an interface.
func (l NameList) Matches(entry NameEntry, name string, port int) bool {
	named := name == entry.Name || !l.Exact && strings.HasPrefix(name, entry.Name)
	return named && (entry.Port == -1 || port == -1 || entry.Port == port)
}

// Takes reports whether the list lets a port through.
func (l NameList) Takes(name string, port int) bool {
	matched := len(l.Entries) == 0 || slices.ContainsFunc(l.Entries, func(e NameEntry) bool { return l.Matches(e, name, port) })
	return matched != l.Exclude
}

// VerbsOff returns the variable that keeps NCCL to TCP sockets, or "".
func (s *Settings) VerbsOff() string {
	switch network := s.Text("NCCL_NET"); {
	case strings.EqualFold(network, "Socket"):
		return "NCCL_NET"
	case s.Int("NCCL_IB_DISABLE", 0) != 0 && !s.HasNetPlugin():
		return "NCCL_IB_DISABLE"
	}
	return ""
}

// HasNetPlugin reports whether NCCL would load a network plugin, to which NCCL_IB_DISABLE means nothing.
func (s *Settings) HasNetPlugin() bool {
	switch named, network := s.Text("NCCL_NET_PLUGIN"), strings.ToLower(s.Text("NCCL_NET")); {
	case strings.EqualFold(named, "none") || network == "ib" || network == "socket":
		return false
	case named != "" || network != "":
		return true
	}
	return slices.Contains(s.Node.Host.NetPlugins.List, "libnccl-net.so")
}

// OtherNetwork returns the name of the plugin that NCCL_NET asks for, if that picks NICs by rules of its own.
func (s *Settings) OtherNetwork() string {
	network := s.Text("NCCL_NET")
	if lower := strings.ToLower(network); lower == "socket" || lower == "ib" || lower == "gib" || strings.HasPrefix(lower, "ibext") {
		return ""
	}
	return network
}

func (s *Settings) ncclPorts(usable []facts.Port) []Choice {
	if s.VerbsOff() != "" {
		return nil
	}
	list := ParseNameList(s.Text("NCCL_IB_HCA"))
	taken := lists.Filter(usable, func(p facts.Port) bool { return list.Takes(p.Device.Name, p.Number) })
	return lists.Map(taken[:min(len(taken), maxNCCLDevices)], s.NCCLChoice)
}

// NCCLChoice returns the GID that NCCL would use on a port, whether or not it would take the port.
func (s *Settings) NCCLChoice(port facts.Port) Choice {
	choice := Choice{Port: port}
	switch forced := s.Int("NCCL_IB_GID_INDEX", -1); {
	case port.IsInfiniBand():
		// The index is for RoCE. InfiniBand leaves index 0 only for a GID that can cross routers.
		gid, found := gidAt(port, s.Int("NCCL_IB_ROUTABLE_FLID_GID_INDEX", 1))
		if raw := gid.Address.As16(); found && raw[4]|raw[5] != 0 {
			choice.GIDIndex = gid.Index
		}
	case forced >= 0:
		choice.GIDIndex, choice.Forced = forced, true
	case s.Version.Minor >= AutoGIDSince:
		choice.GIDIndex = s.searchGIDs(port)
	}
	return choice
}

// searchGIDs walks the table once from index 0. It moves to the first GID of the wanted family,
// and on from there to the first of the wanted RoCE version.
func (s *Settings) searchGIDs(port facts.Port) int {
	wantIPv4 := s.Text("NCCL_IB_ADDR_FAMILY") != "AF_INET6"
	wantType := map[int]rdma.GIDType{1: rdma.GIDRoCEv1, 2: rdma.GIDRoCEv2}[s.Int("NCCL_IB_ROCE_VERSION_NUM", 2)]
	within, err := netip.ParsePrefix(s.Text("NCCL_IB_ADDR_RANGE"))
	anywhere := err != nil || within.Addr().Is4() != wantIPv4
	valid := func(gid rdma.GID) bool {
		return gid.Address.Is4() || gid.Address.IsValid() && !gid.Address.IsLinkLocalUnicast()
	}
	best, _ := gidAt(port, 0)
	for _, gid := range port.GIDs {
		if gid.Index == 0 || gid.Address.Is4() != wantIPv4 || !anywhere && !within.Contains(gid.Address) {
			continue
		}
		if best.Address.Is4() != wantIPv4 || valid(gid) && gid.Type == wantType && (best.Type != wantType || !valid(best)) {
			best = gid
		}
	}
	return best.Index
}

func gidAt(port facts.Port, index int) (rdma.GID, bool) {
	return lists.Find(port.GIDs, func(gid rdma.GID) bool { return gid.Index == index })
}

// GID returns the chosen GID, or false if its slot is empty.
func (c Choice) GID() (rdma.GID, bool) { return gidAt(c.Port, c.GIDIndex) }

// The minor versions of NCCL 2 in which its behaviour changed.
const (
	// AutoGIDSince is when NCCL began to search the GID table rather than take index 0.
	AutoGIDSince = 21
	// C2CSince is when it began to use GPUDirect RDMA through a Grace CPU.
	C2CSince = 27
	// ConfFileSince is when NCCL_CONF_FILE came, and CarriageReturnsSince when that file's lines could end in one.
	ConfFileSince        = 23
	CarriageReturnsSince = 30
	NewestMinor          = 30
	timeout18Since       = 14
	timeout20Since       = 23
	runningOnlySince     = 28
)

// Version is a release of NCCL 2.
type Version struct {
	Minor int
	// Basis says how it is known.
	Basis string
}

func (v Version) String() string { return "2." + strconv.Itoa(v.Minor) }

// ParseVersion takes 2.21, v2.21.5-1, 2.21.5+cuda12.4, and the number 22105 that NCCL reports.
func ParseVersion(text string) (Version, error) {
	rest, dotted := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(text), "v"), "2.")
	minor := leadingInt(rest)
	if code, err := strconv.Atoi(rest); !dotted && err == nil && code/10000 == 2 {
		minor, dotted = code/100%100, true
	}
	if !dotted || minor < 1 || minor > 99 {
		return Version{}, fmt.Errorf("%q is no version of NCCL 2, such as 2.21.5", text)
	}
	return Version{Minor: minor, Basis: "as given"}, nil
}

// leadingInt is C's atoi, without the sign.
func leadingInt(text string) int {
	text = strings.TrimSpace(text)
	n, _ := strconv.Atoi(text[:len(text)-len(strings.TrimLeft(text, "0123456789"))])
	return n
}
