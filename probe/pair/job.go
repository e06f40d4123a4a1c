package pair

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/measure/live"
	"fabricprobe/probe/internal/read/jobsettings"
	"fabricprobe/probe/internal/remote/wire"
)

// job is the NCCL settings that a test borrows. A nil job lends none.
type job struct {
	*jobsettings.Reader
	settings [2]*jobenv.Settings
	notes    []string
}

func (s *session) readJob(ctx context.Context) error {
	if !s.options.FromEnv {
		return nil
	}
	read, err := readJobEnv(ctx, s.options)
	s.job = &job{Reader: read}
	return err
}

// applyJob takes the ports that NCCL would, and its QP count, traffic class and SL. Flags win.
func (s *session) applyJob(ctx context.Context) (err error) {
	if s.job == nil {
		return nil
	}
	for at, e := range s.ends {
		node, fabric := e.node, e.fabric(s.options.Fabric)
		if at == local && s.options.PID != 0 {
			if node, err = live.Read(ctx, s.options.PID); err != nil {
				return err
			}
			fabric = node.Fabric(s.options.Fabric)
		}
		s.job.settings[at] = jobSettings(ctx, s.job.Reader, node, fabric)
		if err := s.job.lendPorts(at, e); err != nil {
			return err
		}
	}
	link, o := s.job.settings[local].Link(), &s.options
	o.QPs, o.TrafficClass, o.SL = cmp.Or(o.QPs, link.QPs), cmp.Or(o.TrafficClass, &link.TrafficClass), cmp.Or(o.SL, &link.SL)
	s.job.notes = append(s.job.notes, fmt.Sprintf("The test used the job's NICs and GIDs, with traffic class %d, SL %d and a QP count of %d.", *o.TrafficClass, *o.SL, o.QPs))
	return cmp.Or(
		wire.Within("NCCL_IB_QPS_PER_CONNECTION", o.QPs, 1, wire.MaxQPs), wire.Within("NCCL_IB_TC", *o.TrafficClass, 0, 255),
		wire.Within("NCCL_IB_SL", *o.SL, 0, 15), o.check(),
	)
}

func (j *job) lendPorts(at int, e *end) error {
	choices := j.settings[at].NCCLPorts
	switch {
	case e.named:
		return nil
	case len(choices) == 0:
		j.notes = lists.AddNew(j.notes, fmt.Sprintf("NCCL would use no RDMA port on %s, so the test took its fabric ports.", e.host()))
		return nil
	}
	e.chosen = nil
	for _, choice := range choices {
		e.chosen = append(e.chosen, choice.Name())
	}
	return e.usePorts()
}

// addressing returns what the flags, and then the job, set for a pair of ports.
func (s *session) addressing(from, to port) addressing {
	given := s.options.addressing()
	if s.job == nil {
		return given
	}
	flags := given
	for at, p := range []port{from, to} {
		settings := s.job.settings[at]
		ports := settings.Ports
		i := slices.IndexFunc(ports, func(known facts.Port) bool { return known.Name() == p.name() })
		if i >= 0 && p.IsEthernet() && flags.gidIndex == [2]*int{} {
			given.gidIndex[at] = new(settings.NCCLChoice(ports[i]).GIDIndex)
		}
		if flags.pkeyIndex == [2]*int{} {
			given.pkeyIndex[at] = new(settings.Link().PKeyIndex)
		}
	}
	return given
}

// strays reports whether both ports are outside the fabric, and tested only because the job's settings take them.
func (s *session) strays(t *trial) bool {
	inFabric := func(side side) bool {
		return slices.Contains(facts.PortNames(side.end.fabric(s.options.Fabric).Ports), side.name())
	}
	return s.job != nil && s.wholeFabric() && !slices.ContainsFunc(t.sides[:], inFabric)
}

func (j *job) crossesRails() bool { return j != nil && j.settings[local].Link().CrossNIC == 1 }
