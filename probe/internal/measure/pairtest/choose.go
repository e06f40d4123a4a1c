package pairtest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/pairrun"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/remote/wire"
)

// maxPorts bounds the ports tested at each end, since each is tried against all of the other's.
const maxPorts = 32

// choose picks each end's ports, and the paths between them.
func (s *session) choose(ctx context.Context) error {
	err := cmp.Or(s.choosePorts(local, "--device", s.Port), s.choosePorts(remote, "--remote-device", 0))
	if err == nil && s.options.JobOn != nil {
		err = s.applyJob(ctx)
	}
	s.listTrials()
	for at, e := range s.Ends {
		// The other end's ports were named, and may be on any network.
		if err == nil && !s.Wanted(at) && !s.offersPartners(at) {
			err = usePorts(e, allPorts(e))
			s.listTrials()
		}
	}
	if err != nil {
		return err
	}
	return cmp.Or(s.checkFlags(local, "--gid-index"), s.checkFlags(remote, "--remote-gid-index"), s.checkPKeyIndex())
}

// choosePorts takes the named ports, or else the node's fabric ports.
func (s *session) choosePorts(at int, flag string, number int) error {
	e, names := s.Ends[at], s.Devices[at]
	e.Named = len(names) > 0 || number != 0
	fabric := e.Node.FabricOrDefault(s.Fabric)
	if len(names) > 0 {
		fabric = e.Node.Fabric(names)
	} else if number != 0 {
		fabric.Ports = slices.Concat(fabric.Ports, fabric.Others)
	}
	missing := slices.DeleteFunc(fabric.Missing, func(name string) bool { // A broken device's ports could not be listed.
		device, _, _ := strings.Cut(name, ":")
		return e.Fault != nil ||
			slices.ContainsFunc(e.Devices, func(d facts.VerbsDevice) bool { return d.Name == device && d.Fault != nil })
	})
	chosen := lists.Filter(fabric.Ports, func(p facts.Port) bool { return number == 0 || p.Number == number })
	switch {
	case len(names) > 0 && len(missing) > 0:
		return fmt.Errorf("%s: %s has no %s; its ports are %s", flag, e.Host, prose.List(missing), prose.List(allPorts(e)))
	case number != 0 && len(chosen) == 0:
		return fmt.Errorf("--port: no chosen device has a port %d; the ports of %s are %s", number, e.Host, prose.List(allPorts(e)))
	}
	return usePorts(e, facts.PortNames(chosen))
}

func allPorts(e *pairrun.End) []string { return facts.PortNames(e.Node.Ports(e.Tree)) }

func usePorts(e *pairrun.End, names []string) error {
	e.Chosen, e.Ports, e.Unsupported = names, nil, map[string]string{}
	for i, device := range e.Devices {
		for j := range device.Ports {
			switch p := (port{VerbsPort: &device.Ports[j], End: e, Device: &e.Devices[i]}); {
			case !p.Active() || !slices.Contains(names, p.Name()):
			case whyUnsupported(p) != "":
				e.Unsupported[p.Name()] = whyUnsupported(p)
			default:
				e.Ports = append(e.Ports, p)
			}
		}
	}
	if count := len(e.Ports); count > maxPorts {
		e.Ports = nil
		return fmt.Errorf("%s has %d ports to test, and the limit is %d: name some with --fabric", e.Host, count, maxPorts)
	}
	slices.SortStableFunc(e.Ports, func(a, b port) int { return pcie.Address(a.Device.PCI).Compare(pcie.Address(b.Device.PCI)) })
	return nil
}

func whyUnsupported(p port) string {
	switch device, _ := lists.Find(p.End.Node.RDMA, func(d rdma.Device) bool { return d.Name == p.Device.Name }); {
	case device.IsEFA():
		return "EFA is not supported: it has no RC transport"
	case device.IWARP:
		return "iWARP is not supported: it connects only through the RDMA connection manager"
	}
	return ""
}

// offersPartners reports whether each of the other end's ports has one of its own rate here.
func (s *session) offersPartners(at int) bool {
	return !slices.ContainsFunc(s.Ends[1-at].Ports, func(p port) bool {
		return !slices.ContainsFunc(s.Trials, func(t *trial) bool { return t.Sides[1-at].Port == p && t.Sides[at].RateGbps == p.RateGbps })
	})
}

// applyJob takes the ports that NCCL would, and its QP count, traffic class and SL. Flags win.
func (s *session) applyJob(ctx context.Context) (err error) {
	for at, e := range s.Ends {
		e.Job, err = s.options.JobOn(ctx, at, e)
		if err == nil && !e.Named && len(e.Job.Ports) > 0 {
			err = usePorts(e, e.Job.Ports)
		}
		if err != nil {
			return err
		}
	}
	job := s.Ends[local].Job
	s.QPs, s.TrafficClass, s.SL = cmp.Or(s.QPs, job.QPs), cmp.Or(s.TrafficClass, &job.TrafficClass), cmp.Or(s.SL, &job.SL)
	return cmp.Or(wire.Within("NCCL_IB_QPS_PER_CONNECTION", s.QPs, 1, wire.MaxQPs), wire.Within("NCCL_IB_TC", *s.TrafficClass, 0, 255),
		wire.Within("NCCL_IB_SL", *s.SL, 0, 15), CheckQueued(s.QPs, s.TxDepth, s.PostList))
}

// CheckQueued refuses flags that ask for more queued writes than an end allows.
func CheckQueued(qps, txDepth, postList int) error {
	if queued := max(qps, 1) * max(txDepth, postList); queued > wire.MaxQueued {
		return fmt.Errorf("--qps times --tx-depth (or --post-list) is %d, and must be at most %d", queued, wire.MaxQueued)
	}
	return nil
}

// checkFlags refuses a flag that an end's hardware cannot honour.
func (s *session) checkFlags(at int, gidFlag string) error {
	e, index, depth := s.Ends[at], s.GIDIndex[at], max(s.TxDepth, s.PostList)
	hasGID := func(p port) bool {
		return slices.ContainsFunc(p.GIDs, func(g rdma.GID) bool { return g.Index == *index })
	}
	switch _, err := e.Node.NVIDIA.Find(e.Tree, s.GPU); {
	case index != nil && len(e.Ports) > 0 && !slices.ContainsFunc(e.Ports, hasGID):
		have := strings.Join(lists.Map(e.Ports[0].GIDs, pairrun.DescribeGID), ", ")
		return fmt.Errorf("%s: %v has no GID at index %d; it has %s", gidFlag, e.Ports[0], *index, have)
	case s.asksForGPU() && len(e.Tree.GPUs()) == 0:
		return fmt.Errorf("GPU memory was asked for, and %s has no GPU", e.Host)
	case s.GPU != "" && err != nil:
		return fmt.Errorf("--gpu: on %s, %w", e.Host, err)
	}
	for _, p := range e.Ports {
		if s.Size > p.MaxMessage {
			return fmt.Errorf("--size is %d, and %v takes at most %d", s.Size, p, p.MaxMessage)
		} else if depth > p.Device.QueueDepth {
			return fmt.Errorf("--tx-depth or --post-list is %d, and %v takes at most %d", depth, p, p.Device.QueueDepth)
		}
	}
	return nil
}

func (s *session) checkPKeyIndex() error {
	ports, index := s.Ends[local].Ports, s.PKeyIndex[local]
	if index != nil && len(ports) > 0 && !slices.ContainsFunc(ports, func(p port) bool {
		return len(p.PKeys) == 0 || slices.ContainsFunc(p.PKeys, func(k rdma.PKey) bool { return k.Index == *index })
	}) {
		return fmt.Errorf("--pkey-index: %v has no partition key at index %d", ports[0], *index)
	}
	return nil
}

// NCCLChoices says how a job with those settings on a node would connect.
func NCCLChoices(settings *jobenv.Settings) *pairrun.Job {
	link := settings.Link()
	job := &pairrun.Job{
		Ports: lists.Map(settings.NCCLPorts, jobenv.Choice.Name), GIDIndex: map[string]int{},
		TrafficClass: link.TrafficClass, SL: link.SL, PKeyIndex: link.PKeyIndex, QPs: link.QPs, CrossNIC: link.CrossNIC,
		NCCLMinor: settings.Version.Minor,
	}
	for _, port := range settings.Ports {
		job.GIDIndex[port.Name()] = settings.NCCLChoice(port).GIDIndex
	}
	return job
}
