package pcie

import "slices"

// Distance is how far apart two devices are, in the classes of nvidia-smi topo.
type Distance uint8

// The distances, nearest first.
const (
	PIX  Distance = iota + 1 // within one switch or one card
	PXB                      // across several switches
	PHB                      // through one host bridge
	NODE                     // between host bridges of one NUMA node
	SYS                      // between NUMA nodes
	// Unplaced means that the source leaves out the bridges between them.
	Unplaced
)

func (d Distance) String() string {
	if d < PIX || d > SYS {
		return "unknown"
	}
	return [...]string{PIX: "PIX", PXB: "PXB", PHB: "PHB", NODE: "NODE", SYS: "SYS"}[d]
}

// Hop is one link.
type Hop struct {
	// Port is the upper end. It is nil where the source does not show the real one, as in a VM.
	Port *Function
	// Device is the lower end: a card, or a switch's upstream port.
	Device *Function
}

// Current returns what the link has trained to.
func (h Hop) Current() Mode {
	if h.Device.Vendor == vendorVirtio && h.Port == nil {
		return Mode{} // a hypervisor's stand-in values
	}
	if m := h.Device.Link.Current(); m.Known() || h.Port == nil {
		return m
	}
	return h.Port.Link.Current()
}

// Slot returns the most that the upper end can do.
func (h Hop) Slot() Mode {
	if h.Port == nil {
		return Mode{}
	}
	return h.Port.Link.Capable()
}

// Capable returns the lower of the two ends' limits, which is unknown unless both are known.
func (h Hop) Capable() Mode {
	slot, device := h.Slot(), h.Device.Link.Capable()
	return Mode{min(slot.Speed, device.Speed), min(slot.Width, device.Width)}
}

// Working returns the mode to expect under load. That is the current one,
// except that a GPU lowers its link's speed while idle.
func (h Hop) Working() Mode {
	m := h.Current()
	if !m.Known() || !h.Device.idles() {
		return m
	}
	top := h.Device.Link.Capable().Speed
	if slot := h.Slot(); slot.Known() {
		top = min(top, slot.Speed)
	}
	m.Speed = max(m.Speed, top)
	return m
}

// Degraded reports whether the link works below what both its ends can do.
func (h Hop) Degraded() bool { return h.Working().Below(h.Capable()) }

// Gbps returns the data rate under load with packets of payload bytes, or 0 if unknown.
func (h Hop) Gbps(payload int) float64 {
	return h.Working().gbps(payload, h.Device.Link != nil && h.Device.Link.Flit)
}

// Path is the way from one device to another, or to host memory.
type Path struct {
	Distance Distance
	// Hops holds the links crossed, in order.
	Hops []Hop
	// Ports holds the root and downstream ports crossed, which are those whose ACS counts.
	Ports []*Function
	// Payload is the smallest maximum payload size on the way, or 0 if none is known.
	Payload int
}

// Path returns the way between two devices.
func (t *Tree) Path(a, b *Function) Path {
	up, down := t.Lineage(t.Card(a)), t.Lineage(t.Card(b))
	shared := sharedBridges(up, down)
	p := Path{Distance: t.Distance(a, b)}
	for _, f := range slices.Backward(up[shared:]) {
		t.cross(&p, f)
	}
	for _, f := range down[shared:] {
		t.cross(&p, f)
	}
	return p
}

// HostPath returns the way between a device and host memory.
func (t *Tree) HostPath(f *Function) Path {
	p := Path{Distance: PHB}
	if f.Root == "" {
		p.Distance = Unplaced
	}
	for _, step := range slices.Backward(t.Lineage(t.Card(f))) {
		t.cross(&p, step)
	}
	return p
}

func (t *Tree) cross(p *Path, f *Function) {
	standIn := t.emulated && f.isBridge()
	if f.MPS > 0 && !f.VF && !standIn && (p.Payload == 0 || f.MPS < p.Payload) {
		p.Payload = f.MPS
	}
	switch {
	case f.facesDown() && f.Type != RootPort && f.onAMDGPU():
		// All that leaves the GPU goes up in any case, so this port has nothing to redirect.
	case f.facesDown():
		p.Ports = append(p.Ports, f)
	case f.Type == Integrated, t.innerTier(f), standIn, t.OverC2C(f):
		// No link that carries data leads to these.
	default:
		hop := Hop{Device: f}
		if parent := t.Parent(f); parent != nil && parent.facesDown() && !t.emulated {
			hop.Port = parent
		}
		p.Hops = append(p.Hops, hop)
	}
}

// OverC2C reports whether f is a GPU that moves its data over NVLink-C2C to a Grace CPU. Its PCIe
// link to that CPU carries none, and is part of no path. Below a switch, such a GPU does use PCIe.
func (t *Tree) OverC2C(f *Function) bool {
	if f.Vendor != vendorNVIDIA || !slices.Contains(coherentGPUs, f.Device) {
		return false
	}
	parent := t.Parent(f)
	return parent == nil || parent.Type != DownstreamPort || t.emulated
}

// sharedBridges counts the functions at the top of both lineages.
func sharedBridges(a, b []*Function) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// Distance returns the class of the path between two devices, without the cost of building it.
func (t *Tree) Distance(a, b *Function) Distance {
	up, down := t.Lineage(t.Card(a)), t.Lineage(t.Card(b))
	if shared := sharedBridges(up, down); shared > 0 {
		if t.hasSwitch(up[shared:]) || t.hasSwitch(down[shared:]) {
			return PXB
		}
		return PIX
	}
	switch {
	case a.NUMA != nil && b.NUMA != nil && *a.NUMA != *b.NUMA:
		return SYS
	case a.Root == "" || b.Root == "":
		return Unplaced
	case a.Root == b.Root:
		return PHB
	}
	return NODE
}

func (t *Tree) hasSwitch(branch []*Function) bool {
	return slices.ContainsFunc(branch, func(f *Function) bool { return f.Type == UpstreamPort && !t.innerTier(f) })
}

// innerTier reports whether f heads the second tier of a Broadcom switch. Such
// a chip shows as switches below a switch, though no real link joins them.
func (t *Tree) innerTier(f *Function) bool {
	if f.Type != UpstreamPort || f.Vendor != vendorLSI || f.Device != devicePEX880xx && f.Device != devicePEX890xx {
		return false
	}
	lineage := t.Lineage(f)
	if len(lineage) < 3 {
		return false
	}
	outer := lineage[len(lineage)-3]
	return outer.Type == UpstreamPort && outer.Vendor == f.Vendor && outer.Device == f.Device &&
		outer.SubVendor == f.SubVendor && !t.innerTier(outer)
}

// Ceiling returns the most data that the path's links carry in one direction,
// in Gb/s, and the first hop that sets it. It returns 0 if a link is unknown or none is crossed.
func (p Path) Ceiling() (gbps float64, limit Hop) {
	for _, hop := range p.Hops {
		rate := hop.Gbps(p.Payload)
		if rate == 0 {
			return 0, Hop{}
		}
		if gbps == 0 || rate < gbps {
			gbps, limit = rate, hop
		}
	}
	return gbps, limit
}

// Redirecting returns the ports on the path that redirect peer traffic.
func (p Path) Redirecting() []*Function {
	var ports []*Function
	for _, port := range p.Ports {
		if port.ACSState() == ACSRedirect {
			ports = append(ports, port)
		}
	}
	return ports
}

// ACS says whether any port on the path redirects. It is unknown if none is
// seen to, but a port is unreadable or missing from the source.
func (p Path) ACS() ACSState {
	anyPort := func(state ACSState) bool {
		return slices.ContainsFunc(p.Ports, func(port *Function) bool { return port.ACSState() == state })
	}
	switch {
	case anyPort(ACSRedirect):
		return ACSRedirect
	case anyPort(ACSUnknown) || slices.ContainsFunc(p.Hops, func(h Hop) bool { return h.Port == nil }):
		return ACSUnknown
	}
	return ACSClear
}
