package machine

// Kind is a part's PCI Express port type.
type Kind int

// The kinds.
const (
	Endpoint Kind = iota
	RootPort
	Upstream
	Downstream
	Integrated
	Conventional // not PCI Express
)

var portTypeCodes = map[Kind]uint16{Endpoint: 0, RootPort: 4, Upstream: 5, Downstream: 6, Integrated: 9}

// Part is a model of PCI function.
type Part struct {
	Vendor, Device, SubVendor, Class uint16
	Kind                             Kind
	MaxGen, MaxWidth                 int
	// MPS is the payload size in use; 0 means 256.
	MPS int
	// ACSAt is the offset of the ACS capability, or 0 for none.
	ACSAt  int
	ATS    bool
	Driver string
}

func (p Part) isBridge() bool  { return p.Class == 0x0604 }
func (p Part) facesDown() bool { return p.Kind == RootPort || p.Kind == Downstream }

// Limited returns the part with another link capability.
func (p Part) Limited(gen, width int) Part {
	p.MaxGen, p.MaxWidth = gen, width
	return p
}

func card(vendor, device, class uint16, gen, width int, driver string) Part {
	return Part{
		Vendor: vendor, Device: device, SubVendor: vendor, Class: class,
		MaxGen: gen, MaxWidth: width, Driver: driver,
	}
}

func port(vendor, device uint16, kind Kind, gen, acsAt int) Part {
	p := card(vendor, device, 0x0604, gen, 16, "pcieport")
	p.Kind, p.ACSAt = kind, acsAt
	return p
}

// Parts, with their real IDs.
var (
	RootGen3 = port(0x8086, 0x6f08, RootPort, 3, 0x148)
	RootGen4 = port(0x1022, 0x1483, RootPort, 4, 0x2a0)
	RootGen5 = port(0x8086, 0x352a, RootPort, 5, 0x148)
	RootQEMU = port(0x1b36, 0x000c, RootPort, 4, 0x148)

	RootGrace = port(0x10de, 0x22b2, RootPort, 5, 0x148)
	RootC2C   = port(0x10de, 0x22b1, RootPort, 4, 0x148)

	PLXUp     = port(0x10b5, 0x8747, Upstream, 3, 0)
	PLXDown   = port(0x10b5, 0x8747, Downstream, 3, 0xf24)
	PEX89Up   = port(0x1000, 0xc030, Upstream, 5, 0)
	PEX89Down = port(0x1000, 0xc030, Downstream, 5, 0x170)

	P100  = card(0x10de, 0x15f8, 0x0302, 3, 16, "nvidia")
	A100  = card(0x10de, 0x20f1, 0x0302, 4, 16, "nvidia")
	H100  = card(0x10de, 0x2330, 0x0302, 5, 16, "nvidia")
	GB200 = card(0x10de, 0x2941, 0x0302, 5, 16, "nvidia")

	ConnectX6   = card(0x15b3, 0x101b, 0x0207, 4, 16, "mlx5_core")
	ConnectX6Dx = card(0x15b3, 0x101d, 0x0200, 4, 16, "mlx5_core")
	ConnectX6Lx = card(0x15b3, 0x101f, 0x0200, 4, 8, "mlx5_core")
	ConnectX7   = card(0x15b3, 0x1021, 0x0200, 5, 16, "mlx5_core")
	ConnectXVF  = card(0x15b3, 0x101e, 0x0200, 5, 16, "mlx5_core")
	DataDirect  = card(0x15b3, 0x2100, 0x0801, 5, 16, "mlx5_ib")

	NVSwitch = card(0x10de, 0x22a3, 0x0680, 4, 2, "nvidia-nvswitch")
	NVMe     = card(0x1344, 0x51c3, 0x0108, 4, 4, "nvme")
	Gigabit  = card(0x14e4, 0x165f, 0x0200, 2, 2, "tg3")

	VMD      = Part{Vendor: 0x8086, Device: 0x28c0, Class: 0x0104, Kind: Integrated, Driver: "vmd"}
	Uncore   = Part{Vendor: 0x8086, Device: 0x324d, Class: 0x0880, Kind: Integrated}
	QEMUHost = Part{Vendor: 0x8086, Device: 0x29c0, SubVendor: 0x1af4, Class: 0x0600, Kind: Conventional}
)
