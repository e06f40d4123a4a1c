package rdmacheck_test

import (
	"net/netip"
	"testing"

	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/test/machine"
)

func addStorageCard(n *machine.Node, gbps int) *machine.NIC {
	return n.AddInfiniBand("mlx5_20", n.Root("0000:26:01.0", 0, machine.RootGen5).Add("0000:27:00.0", machine.ConnectX7).Address, gbps)
}

func TestPortRules(t *testing.T) {
	runRuleCases(t, machine.InfiniBandHGX, []ruleCase{
		{name: "healthy, with uncabled second ports"},
		{
			name: "a rail without a link", plant: func(n *machine.Node) { n.NIC("mlx5_3").State = machine.NoCable },
			want: list("fail rdma.port-down mlx5_3:1"), says: list("7 of 8", "mlxlink -d mlx5_3"),
		},
		{
			name: "no subnet manager", plant: func(n *machine.Node) { n.NIC("mlx5_3").State = machine.NoSubnetManager },
			want: list("fail rdma.port-down mlx5_3:1"), says: list("sminfo -C mlx5_3 -P 1"),
		},
		{
			name:  "every rail down, and management up",
			plant: func(n *machine.Node) { eachRail(n, func(nic *machine.NIC) { nic.State = machine.NoCable }) },
			want:  eachRailHas("fail rdma.port-down"),
		},
		{name: "a management port down", plant: func(n *machine.Node) { n.NIC("mlx5_8").State = machine.NoCable }},
		{name: "a storage card of the rails' model, down", plant: func(n *machine.Node) { addStorageCard(n, 400).State = machine.NoCable }},
		{name: "a storage card of the rails' model, slower", plant: func(n *machine.Node) { addStorageCard(n, 200) }},
		{
			name: "a down port left out by --fabric", plant: func(n *machine.Node) { n.NIC("mlx5_3").State = machine.NoCable },
			fabric: list("mlx5_0", "mlx5_1:1", "ib2", "9c:00.0"), says: list("mlx5_0:1, mlx5_1:1, mlx5_2:1 and mlx5_4:1, as named"),
		},
		{name: "--fabric names a down port", fabric: list("mlx5_0", "mlx5_9"), want: list("fail rdma.port-down mlx5_9:1")},
		{name: "--fabric names no port", fabric: list("mlx5_0", "mlx5_30"), want: list("fail rdma.port-down mlx5_30")},
		{
			name: "a NIC that its driver gave up", plant: func(n *machine.Node) { n.RemoveNIC("mlx5_2") },
			want: list("warn rdma.port-down " + machine.HGXNIC(2)),
		},
		{name: "a NIC set aside for a guest", plant: func(n *machine.Node) {
			n.RemoveNIC("mlx5_2")
			n.At(machine.HGXNIC(2)).Driver = "vfio-pci"
		}},
		{
			name: "a port whose state cannot be read", live: func(n *facts.Node) { n.RDMA[1].Ports[0] = rdma.Port{Number: 1} },
			want: list("unchecked rdma.port-down mlx5_1:1"),
		},
		{
			name: "lost lanes", plant: func(n *machine.Node) { n.NIC("mlx5_5").Gbps, n.NIC("mlx5_5").Lanes = 200, 2 },
			want: list("warn rdma.rate-low mlx5_5:1"), says: list("2X NDR", "Lanes are lost"),
		},
		{name: "every rail at a lower rate", plant: func(n *machine.Node) { eachRail(n, func(nic *machine.NIC) { nic.Gbps = 200 }) }},
		{
			name:  "the working partition at index 1",
			plant: func(n *machine.Node) { eachRail(n, func(nic *machine.NIC) { nic.PKeys = []uint16{0x7fff, 0x8005} }) },
			want:  list("warn rdma.pkey " + allRails), says: list("NCCL_IB_PKEY=1"),
		},
		{name: "index 1, named in nccl.conf", plant: func(n *machine.Node) {
			n.NIC("mlx5_0").PKeys = []uint16{0x7fff, 0x8005}
			n.File("etc/nccl.conf", "NCCL_IB_PKEY=1\n")
		}, want: list("info rdma.pkey mlx5_0:1")},
		{
			name: "only a limited member", plant: func(n *machine.Node) { n.NIC("mlx5_0").PKeys = []uint16{0x7fff} },
			want: list("fail rdma.pkey mlx5_0:1"),
		},
		{name: "a tenant's partition at index 0", plant: func(n *machine.Node) { n.NIC("mlx5_0").PKeys = []uint16{0x8005, 0x7fff} }},
		{name: "old counter totals", plant: func(n *machine.Node) {
			n.NIC("mlx5_0").Counters = map[string]uint64{"link_downed": 255, "symbol_error": 9000}
		}},
	})
}

func TestNodesWithOneCard(t *testing.T) {
	oneCard := func(int) *machine.Node {
		n := machine.Boot(machine.TwoPortsReport())
		n.AddInfiniBand("mlx5_0", "0000:41:00.0", 200)
		n.AddInfiniBand("mlx5_1", "0000:41:00.1", 200)
		return n
	}
	runRuleCases(t, oneCard, []ruleCase{
		{name: "both ports up"},
		{name: "the second uncabled", plant: func(n *machine.Node) { n.NIC("mlx5_1").State = machine.NoCable }},
		{name: "the first uncabled", plant: func(n *machine.Node) { n.NIC("mlx5_0").State = machine.NoCable }},
		{
			name: "neither cabled", plant: func(n *machine.Node) { n.NIC("mlx5_0").State, n.NIC("mlx5_1").State = machine.NoCable, machine.NoCable },
			want: list("warn rdma.port-down mlx5_0:1"),
		},
		{name: "no RDMA driver", plant: func(n *machine.Node) { n.NICs = nil }, want: list("warn rdma.no-access 0000:41:00.0,0000:41:00.1")},
		{name: "an NVSwitch bridge as fast as the rails", plant: func(n *machine.Node) {
			n.NIC("mlx5_0").Gbps, n.NIC("mlx5_1").Gbps = 100, 100
			bridge := addStorageCard(n, 100)
			bridge.VPD, bridge.State = "V1SMDL=SW_MNG", machine.NoSubnetManager
			unmarked := n.At(bridge.PCI).Parent().Add("0000:27:00.1", machine.ConnectX7)
			n.AddInfiniBand("mlx5_21", unmarked.Address, 100).State = machine.NoSubnetManager
		}},
	})
}

func shareSubnet(n *machine.Node) { n.NIC("mlx5_1").Address = "10.0.0.101/24" }

func guardARP(n *machine.Node) {
	shareSubnet(n)
	eachRail(n, func(nic *machine.NIC) { nic.ARPIgnore = 1 })
}

func routeBySource(n *facts.Node) {
	n.Network.Complete = true
	for i, netdev := range []string{"eth0", "eth1"} {
		address := n.Network.Netdev(netdev).Addresses[0]
		n.Network.Rules = append(n.Network.Rules, rdma.Rule{From: netip.PrefixFrom(address.Addr(), 32), Table: 10 + i})
		n.Network.Routes = append(n.Network.Routes, rdma.Route{To: address.Masked(), Netdev: netdev, Table: 10 + i})
	}
}

func TestRoCERules(t *testing.T) {
	const shared = "rdma.subnet-shared mlx5_0:1,mlx5_1:1"
	runRuleCases(t, machine.RoCEHGX, []ruleCase{
		{name: "healthy"},
		{
			name: "an interface switched off", plant: func(n *machine.Node) { n.NIC("mlx5_2").State = machine.SwitchedOff },
			want: list("fail rdma.port-down mlx5_2:1"), says: list("ip link set dev eth2 up"),
		},
		{
			name: "a bond with a member down", plant: func(n *machine.Node) { n.NIC("mlx5_2").BondMembers = []bool{true, false} },
			want: list("warn rdma.rate-low mlx5_2:1"), says: list("1 of its 2", "ethtool eth2p1"),
		},
		{name: "a whole bond", plant: func(n *machine.Node) { n.NIC("mlx5_2").BondMembers = []bool{true, true} }},
		{name: "no address", plant: func(n *machine.Node) { n.NIC("mlx5_2").Address = "" }, want: list("warn rdma.gid-unroutable mlx5_2:1")},
		{name: "IPv6 only", plant: func(n *machine.Node) { n.NIC("mlx5_2").Address = "2001:db8::2/64" }},
		{name: "a GID at index 5, and MTU 1500", plant: func(n *machine.Node) { n.NIC("mlx5_2").GIDGap, n.NIC("mlx5_2").MTU = 2, 1500 }},
		{name: "a management port with no address", plant: func(n *machine.Node) { n.NIC("mlx5_8").Address = "" }},
		{name: "iWARP", plant: func(n *machine.Node) { n.NIC("mlx5_2").Address = "" }, live: func(n *facts.Node) { n.RDMA[2].IWARP = true }},
		{name: "idle virtual functions", plant: func(n *machine.Node) {
			physical := n.At(machine.HGXNIC(0))
			virtual := physical.Parent().Add("0000:1a:00.2", machine.ConnectXVF)
			virtual.PF = physical
			n.AddRoCE("mlx5_20", virtual.Address, 400, "")
		}},
		{name: "two rails in one subnet", plant: shareSubnet, want: list("warn " + shared), says: list("net.ipv4.conf.eth1.arp_ignore=1")},
		{
			name: "a rail in the management subnet", plant: func(n *machine.Node) { n.NIC("mlx5_1").Address = "192.168.0.9/24" },
			want: list("warn rdma.subnet-shared mlx5_1:1"),
		},
		{name: "two management ports in one subnet", plant: func(n *machine.Node) { n.NIC("mlx5_10").Address = "192.168.0.9/24" }},
		{name: "one subnet, with ARP and source routing", plant: guardARP, live: routeBySource},
		{name: "one subnet, with source routing alone", plant: shareSubnet, live: routeBySource, want: list("warn " + shared)},
		{
			name: "one subnet, with ARP alone", plant: guardARP, live: func(n *facts.Node) { n.Network.Complete = true },
			want: list("info " + shared), says: list("ip rule add from 10.0.0.101 table 102"),
		},
		{name: "one subnet in two VRFs", plant: shareSubnet, live: func(n *facts.Node) {
			n.Network.Netdev("eth1").Master = "red"
			n.Network.Netdevs = append(n.Network.Netdevs, rdma.Netdev{Name: "red", VRF: true})
		}},
		{name: "point-to-point subnets in one /24", plant: func(n *machine.Node) {
			n.NIC("mlx5_0").Address, n.NIC("mlx5_1").Address = "10.0.0.0/31", "10.0.0.2/31"
		}},
		{
			name: "no routes in the source", plant: func(n *machine.Node) { shareSubnet(n); n.File("proc/net/route", "") },
			want: list("warn " + shared), says: list("/24 and no routing between subnets are assumed"),
		},
	})
}

func as(role facts.Role, memlock int64, ipcLock bool) func(*facts.Node) {
	return func(n *facts.Node) {
		n.Processes = []facts.Process{{Role: role, PID: 77, UID: 1000, Memlock: memlock, MemlockHard: memlock, IPCLock: ipcLock}}
	}
}

func TestLimitAndAccessRules(t *testing.T) {
	noFiles := func(n *machine.Node) { eachRail(n, func(nic *machine.NIC) { nic.NoFile = true }) }
	job := as(facts.RoleJob, facts.Unlimited, false)
	runRuleCases(t, machine.InfiniBandHGX, []ruleCase{
		{
			name: "slurmd at 8 MiB", plant: func(n *machine.Node) { n.SlurmdMemlock = "8388608" },
			want: list("fail rdma.memlock slurmd"), says: list("only 8 MiB", "LimitMEMLOCK=infinity"),
		},
		{name: "slurmd at 512 MiB", plant: func(n *machine.Node) { n.SlurmdMemlock = "536870912" }, want: list("warn rdma.memlock slurmd")},
		{name: "no process in the source", plant: func(n *machine.Node) { n.SlurmdMemlock = "" }, want: list("unchecked rdma.memlock")},
		{name: "a user at 64 KiB", live: as(facts.RoleUser, 64<<10, false), want: list("warn rdma.memlock user")},
		{name: "a user at an eighth of RAM", live: as(facts.RoleUser, 250<<30, false)},
		{name: "a job at 64 KiB", live: as(facts.RoleJob, 64<<10, false), want: list("fail rdma.memlock job"), says: list("prlimit --pid 77")},
		{name: "a job with CAP_IPC_LOCK", live: as(facts.RoleJob, 64<<10, true)},
		{name: "a missing device file", plant: func(n *machine.Node) { n.NIC("mlx5_4").NoFile = true }, want: list("fail rdma.no-access mlx5_4:1")},
		{name: "a management device's missing file", plant: func(n *machine.Node) { n.NIC("mlx5_8").NoFile = true }},
		{name: "a job given no device", plant: noFiles, live: job, want: list("fail rdma.no-access " + allRails), says: list("--device /dev/infiniband")},
		{name: "a job given some", plant: func(n *machine.Node) { n.NIC("mlx5_4").NoFile = true }, live: job, want: list("warn rdma.no-access mlx5_4:1")},
		{name: "no libibverbs", live: func(n *facts.Node) { n.Access.LibraryError = "not installed" }, want: list("unchecked rdma.no-access")},
	})
}

func TestProviders(t *testing.T) {
	with := func(unlisted bool, providers ...string) func(*facts.Node) {
		return func(n *facts.Node) {
			if n.Host.Providers = (facts.Names{Known: true, List: providers}); unlisted {
				n.RDMA[0].VerbsABI, n.Access.Blocked = 4, []facts.Blocked{{Device: "mlx5_0", Obstacle: facts.NoProvider}}
			} else {
				as(facts.RoleJob, facts.Unlimited, false)(n)
			}
		}
	}
	runRuleCases(t, machine.InfiniBandHGX, []ruleCase{
		{name: "no provider", live: with(true, "rxe"), want: list("fail rdma.provider mlx5_0:1"), says: list("mlx5 provider is not installed")},
		{name: "another ABI", live: with(true, "mlx5"), want: list("fail rdma.provider mlx5_0:1"), says: list("speaks ABI 4")},
		{name: "a job with its provider", live: with(false, "mlx5")},
		{name: "a job without", live: with(false, "efa"), want: list("warn rdma.provider " + allRails), says: list("are: efa")},
		{
			name: "no library", live: func(n *facts.Node) { n.Access.LibraryError, n.Access.NoLibrary = "not installed", true },
			want: list("warn rdma.provider "+allRails, "unchecked rdma.no-access"),
		},
	})
}

func TestGrowthRules(t *testing.T) {
	count := func(device string, counters map[string]uint64) func(*machine.Node) {
		return func(n *machine.Node) {
			for name, growth := range counters {
				n.NIC(device).Counters[name] += growth
			}
		}
	}
	used := func() *machine.Node {
		n := machine.RoCEHGX(1)
		count("mlx5_1", map[string]uint64{"symbol_error": 500, "link_downed": 4, "packet_seq_err": 1e6})(n)
		return n
	}
	earlier := read(t, used())
	for _, c := range []ruleCase{
		{name: "old totals", plant: func(*machine.Node) {}},
		{name: "traffic and congestion", plant: count("mlx5_1", map[string]uint64{"port_rcv_packets": 1e9, "port_xmit_wait": 1e9, "np_cnp_sent": 1e6})},
		{name: "errors on a management port", plant: count("mlx5_8", map[string]uint64{"symbol_error": 99, "link_downed": 2})},
		{name: "counters cleared", plant: func(n *machine.Node) { clear(n.NIC("mlx5_1").Counters) }},
		{name: "renamed devices", plant: func(n *machine.Node) { n.NICs[0].Name, n.NICs[1].Name = "mlx5_1", "mlx5_0" }},
		{name: "damage", plant: count("mlx5_1", map[string]uint64{"symbol_error": 12}), want: list("warn rdma.counter-errors mlx5_1:1"), says: list("symbol_error +12")},
		{name: "loss", plant: count("mlx5_1", map[string]uint64{"packet_seq_err": 500, "port_rcv_packets": 1e6}), want: list("warn rdma.counter-errors mlx5_1:1")},
		{name: "rare loss", plant: count("mlx5_1", map[string]uint64{"packet_seq_err": 5, "port_rcv_packets": 1e9}), want: list("info rdma.counter-errors mlx5_1:1")},
		{name: "a flap", plant: count("mlx5_1", map[string]uint64{"link_downed": 3}), want: list("warn rdma.link-flap mlx5_1:1"), says: list("3 times")},
		{name: "a lost carrier", plant: func(n *machine.Node) { n.NIC("mlx5_2").CarrierLosses++ }, want: list("warn rdma.link-flap mlx5_2:1"), says: list("once")},
		{name: "a reboot", plant: func(n *machine.Node) { n.BootID = "boot-2" }, want: list("unchecked rdma.counter-errors", "unchecked rdma.link-flap")},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := used()
			c.plant(n)
			result := judge(read(t, n), earlier)
			expect(t, result, c.want...)
			checktest.Says(t, result, c.says...)
		})
	}
	t.Run("a counter stopped at its maximum", func(t *testing.T) {
		n := machine.InfiniBandHGX(1)
		n.NIC("mlx5_1").Counters["link_downed"] = 255
		expect(t, judge(read(t, n), read(t, n)), "unchecked rdma.link-flap mlx5_1:1")
		stopped := read(t, machine.InfiniBandHGX(1))
		stopped.RDMA[1].Ports[0].Counters["port_xmit_discards"] = 65535
		expect(t, judge(stopped, stopped), "unchecked rdma.counter-errors mlx5_1:1")
	})
}

func TestRoCEBesideContainers(t *testing.T) {
	runRuleCases(t, machine.RoCEHGX, []ruleCase{
		{
			name: "RoCE turned off", plant: func(n *machine.Node) { n.NIC("mlx5_1").NoRoCE = true },
			want: list("warn rdma.gid-unroutable mlx5_1:1"), says: list("devlink dev param set pci/0000:3c:00.0 name enable_roce"),
		},
		{name: "a container's macvlan on a rail", plant: func(n *machine.Node) {
			port := n.At(machine.HGXNIC(1)).Dir() + "/infiniband/mlx5_1/ports/1/"
			n.File(port+"gids/5", "0000:0000:0000:0000:0000:ffff:0a00:0132\n")
			n.File(port+"gid_attrs/types/5", "RoCE v2\n")
			n.File(port+"gid_attrs/ndevs/5", "net1\n")
		}},
		{
			name: "an interface in another namespace",
			live: func(n *facts.Node) {
				port := &n.RDMA[1].Ports[0]
				n.Network.Complete, port.Netdev, port.GIDs = true, "", []rdma.GID{{Address: netip.MustParseAddr("fe80::1")}}
			},
			want: list("warn rdma.gid-unroutable mlx5_1:1"), says: list("another network namespace"),
		},
		{name: "--fabric pasted from NCCL_IB_HCA", fabric: list("=mlx5_0:1", " mlx5_1", ""), says: list("mlx5_0:1 and mlx5_1:1, as named")},
	})
}

func TestEachDriversCounters(t *testing.T) {
	for name, says := range map[string]string{
		"to_retransmits": "lost", "seq_err_naks_rcvd": "lost", "max_retry_exceeded": "lost", "oos_drop_count": "lost", "RetransSegs": "lost",
		"cnpHandled": "", "out_of_buffer": "not ready", "rcvd_rnr_err": "not ready",
	} {
		n := machine.RoCEHGX(1)
		n.NIC("mlx5_1").OwnCounters = []string{name}
		earlier := read(t, n)
		n.NIC("mlx5_1").Counters[name], n.NIC("mlx5_1").Counters["port_rcv_packets"] = 500, 50_000
		if result := judge(read(t, n), earlier); says == "" {
			expect(t, result)
		} else {
			expect(t, result, "warn rdma.counter-errors mlx5_1:1")
			checktest.Says(t, result, name+" +500", says)
		}
	}
}

func TestARoCEPortHasItsInterfacesSpeed(t *testing.T) {
	n := machine.RoCEHGX(1)
	eachRail(n, func(nic *machine.NIC) { nic.NetdevGbps = 400 })
	n.NIC("mlx5_1").Gbps, n.NIC("mlx5_2").NetdevGbps = 100, 200
	expect(t, judge(read(t, n), nil), "warn rdma.rate-low mlx5_2:1")
}
