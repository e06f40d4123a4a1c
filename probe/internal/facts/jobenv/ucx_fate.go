package jobenv

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
)

// The minor versions of UCX 1 in which its behaviour changed, and the two that stand for an unknown one.
const (
	// auxKeptSince is when leaving out a transport stopped leaving out its use in setting up others.
	auxKeptSince = 15
	// RoutesCheckedSince is when UCX began to look for a route before it pairs two RoCE ports.
	RoutesCheckedSince = 19
	// LooseNamesSince is when UCX_NET_DEVICES began to take ^, and a device without its port. Ranges came next: mlx5_[0-3].
	LooseNamesSince = 21
	rangesSince     = 22

	usualUCX, oldUCX = 20, 13
)

// Outcome is how UCX reaches another node.
type Outcome string

// The outcomes.
const (
	OverRDMA Outcome = "rdma"
	OverTCP  Outcome = "tcp"
	Dies     Outcome = "dies"
)

// Death is why UCX cannot connect.
type Death int

// The ways to die.
const (
	// BadList is a list that UCX refuses: an empty one, or "all" among other names.
	BadList Death = iota + 1
	// OnlyLocal is a list of transports of which none leaves the node.
	OnlyLocal
	// NoSuchTransport is a list whose network transports no device has.
	NoSuchTransport
	// NoAuxiliary is RC without the transport over which its connections are set up.
	NoAuxiliary
)

// Fate is the worst that becomes of UCX in the releases that the job may have.
type Fate struct {
	Outcome Outcome
	Death   Death
	// Cause is the variable that brings about an outcome other than the node's best.
	Cause string
	// Before is the release, such as 15, from which it goes better. It is 0 if the usual one fares the same.
	Before int
}

// ParseUCXVersion takes 1.17, v1.17.0 and 1.17.0-rc1, and returns the minor version.
func ParseUCXVersion(text string) (int, error) {
	rest, dotted := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(text), "v"), "1.")
	if minor := leadingInt(rest); dotted && minor >= 1 && minor <= 99 {
		return minor, nil
	}
	return 0, fmt.Errorf("%q is no version of UCX 1, such as 1.17.0", text)
}

// ucxVersions lists the releases to allow for, the likeliest first.
func (s *Settings) ucxVersions() []int {
	if minor, err := ParseUCXVersion(s.Job.Options.UCXVersion); err == nil {
		return []int{minor}
	}
	return []int{usualUCX, oldUCX}
}

// UCXMayPredate reports whether the job's UCX may be older than a release.
func (s *Settings) UCXMayPredate(minor int) bool { return slices.Min(s.ucxVersions()) < minor }

// ucx is one release with the job's lists.
type ucx struct {
	minor               int
	transports, devices AllowList
}

func (s *Settings) ucx(minor int) ucx {
	return ucx{minor, s.Transports(), parseAllowList(s.Text(UCXDevices), minor >= LooseNamesSince)}
}

func (s *Settings) ucxFate(usable []facts.Port) Fate {
	fates := lists.Map(s.ucxVersions(), func(minor int) Fate { return s.fateIn(minor, usable) })
	if old := fates[len(fates)-1]; old.Outcome != fates[0].Outcome {
		old.Before = auxKeptSince
		return old
	}
	return fates[0]
}

// fateIn applies the variables one after the other, and blames the last that makes it worse.
func (s *Settings) fateIn(minor int, usable []facts.Port) Fate {
	u := ucx{minor: minor}
	fate := s.connect(u, usable)
	apply := func(variable string, list AllowList) {
		next := s.connect(u, usable)
		empty := s.Has(variable) && !s.Get(variable).Unknown && strings.Trim(s.Text(variable), ",") == ""
		if variable != UCXGID && (empty || slices.Contains(list.Names, "all") || list.Exclude && len(list.Names) == 0) {
			next = Fate{Outcome: Dies, Death: BadList}
		}
		if next.Outcome != fate.Outcome && fate.Outcome != Dies {
			fate, fate.Cause = next, variable
		}
	}
	u.transports = s.ucx(minor).transports
	apply(UCXTLS, u.transports)
	u.devices = s.ucx(minor).devices
	apply(UCXDevices, u.devices)
	usable = lists.Filter(usable, func(port facts.Port) bool {
		_, found := s.ucxChoice(port).GID()
		return found || port.GIDSlots == 0
	})
	apply(UCXGID, AllowList{})
	return fate
}

func (s *Settings) connect(u ucx, usable []facts.Port) Fate {
	var offered []string
	for _, port := range lists.Filter(usable, u.takes) {
		offered = lists.AddNew(offered, transportsOf(port)...)
	}
	main := lists.Filter(offered, u.carries)
	isRC := func(transport string) bool { return strings.HasPrefix(transport, "rc_") }
	switch {
	case slices.ContainsFunc(main, isRC) && !slices.ContainsFunc(offered, u.setsUp):
		return Fate{Outcome: Dies, Death: NoAuxiliary}
	case len(main) > 0:
		return Fate{Outcome: OverRDMA}
	case u.carries("tcp") && s.hasTCPDevice(u):
		return Fate{Outcome: OverTCP}
	case !u.carries("tcp") && !s.HasTransport("ib") &&
		!slices.ContainsFunc(u.transports.Names, func(n string) bool { return !IsTransport(n) }):
		return Fate{Outcome: Dies, Death: OnlyLocal}
	}
	return Fate{Outcome: Dies, Death: NoSuchTransport}
}

func transportsOf(port facts.Port) []string {
	switch device := port.Device; {
	case device.IsEFA():
		return []string{"srd", "ud_verbs"}
	case device.IsMLX5():
		return []string{"rc_verbs", "ud_verbs", "rc_mlx5", "ud_mlx5", "dc_mlx5"}
	}
	return []string{"rc_verbs", "ud_verbs"}
}

// bringsUD gives the datagram transports that an alias of RC or DC brings along for setting up connections.
var bringsUD = map[string]string{"rc": "ud", "rc_v": "ud_v", "rc_x": "ud_x", "dc": "ud_x", "dc_x": "ud_x"}

// carries reports whether a transport may carry data.
func (u ucx) carries(transport string) bool {
	return u.transports.allows(func(entry string) bool {
		return standsFor(entry, transport) || u.transports.Exclude && u.minor < auxKeptSince && standsFor(bringsUD[entry], transport)
	})
}

// setsUp reports whether a transport may set up RC's connections. Not every mlx5 NIC has DC, so that counts only if it is asked for.
func (u ucx) setsUp(transport string) bool {
	named := func(entry string) bool {
		asAux, isAux := strings.CutSuffix(entry, ":aux")
		return isAux && standsFor(asAux, transport) || entry == "ib"
	}
	switch list := u.transports; {
	case transport == "dc_mlx5":
		return !list.Exclude && u.carries(transport)
	case !strings.HasPrefix(transport, "ud_"):
		return false
	case list.Exclude:
		return u.carries(transport) || u.minor >= auxKeptSince && !slices.ContainsFunc(list.Names, named)
	default:
		return list.allows(func(entry string) bool {
			return standsFor(entry, transport) || standsFor(bringsUD[entry], transport) || named(entry)
		})
	}
}

// hasTCPDevice takes a source with no interfaces to have any whose name is plausible.
func (s *Settings) hasTCPDevice(u ucx) bool {
	if len(u.devices.Names) == 0 || u.devices.Exclude {
		return true
	}
	return slices.ContainsFunc(u.devices.Names, func(name string) bool {
		if netdev := s.Node.Network.Netdev(name); netdev != nil {
			return name != Loopback && !netdev.AdminDown
		}
		isDevice := slices.ContainsFunc(s.Ports, func(p facts.Port) bool { return p.Device.Name == name })
		return !s.Node.Network.Complete && !isDevice && interfaceName.MatchString(name)
	})
}

var interfaceName = regexp.MustCompile(`^(en|eth|ib|bond|br|net|hsn|vlan)[\w.-]*$`)
