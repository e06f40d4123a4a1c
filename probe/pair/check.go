package pair

import (
	"fmt"
	"slices"
	"strings"

	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/rdma"
)

// checkAgainstHardware refuses a flag that no port under test can honour.
func (s *session) checkAgainstHardware() error {
	o := s.options
	for at, e := range s.ends {
		if err := e.checkGIDIndex([]string{"--gid-index", "--remote-gid-index"}[at], o.addressing().gidIndex[at]); err != nil {
			return err
		}
		if err := s.checkGPUFlags(e); err != nil {
			return err
		}
		for _, p := range e.ports {
			switch {
			case o.Size > p.MaxMessage:
				return fmt.Errorf("--size is %d, and %v takes at most %d", o.Size, p, p.MaxMessage)
			case max(o.TxDepth, o.PostList) > p.device.QueueDepth:
				return fmt.Errorf("--tx-depth or --post-list is %d, and %v takes at most %d", max(o.TxDepth, o.PostList), p, p.device.QueueDepth)
			}
		}
	}
	hasIndex := func(p port) bool {
		return len(p.PKeys) == 0 || slices.ContainsFunc(p.PKeys, func(k rdma.PKey) bool { return k.Index == *o.PKeyIndex })
	}
	if ports := s.ends[local].ports; o.PKeyIndex != nil && len(ports) > 0 && !slices.ContainsFunc(ports, hasIndex) {
		return fmt.Errorf("--pkey-index: %v has no partition key at index %d", ports[0], *o.PKeyIndex)
	}
	return nil
}

func (e *end) checkGIDIndex(flag string, index *int) error {
	if index == nil || len(e.ports) == 0 {
		return nil
	}
	for _, p := range e.ports {
		if slices.ContainsFunc(p.GIDs, func(g rdma.GID) bool { return g.Index == *index }) {
			return nil
		}
	}
	var have []string
	for _, gid := range e.ports[0].GIDs {
		have = append(have, describeGID(gid))
	}
	return fmt.Errorf("%s: %v has no GID at index %d; it has %s", flag, e.ports[0], *index, strings.Join(have, ", "))
}

func (s *session) checkGPUFlags(e *end) error {
	o := s.options
	if len(e.tree.GPUs()) == 0 && (o.Memory == probe.GPUMemory || o.GPU != "") {
		return fmt.Errorf("GPU memory was asked for, and %s has no GPU", e.host())
	}
	if _, err := e.node.NVIDIA.Find(e.tree, o.GPU); o.GPU != "" && err != nil {
		return fmt.Errorf("--gpu: on %s, %w", e.host(), err)
	}
	return nil
}
