package jobenv

import (
	"net/netip"
	"strings"
	"testing"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

func settings(minor int, assignments string) *Settings {
	s := &Settings{Version: Version{Minor: minor}}
	for assignment := range strings.FieldsSeq(assignments) {
		name, value, _ := strings.Cut(assignment, "=")
		s.List = append(s.List, Setting{Name: name, Value: value})
	}
	return s
}

func TestLinkDefaultsFollowTheVersion(t *testing.T) {
	for minor, timeout := range map[int]int{13: 14, 14: 18, 22: 18, 23: 20} {
		if got, want := settings(minor, "").Link(), (Link{QPs: 1, Timeout: timeout, RetryCount: 7, CrossNIC: 2}); got != want {
			t.Errorf("2.%d: got %+v, want %+v", minor, got, want)
		}
	}
	got := settings(21, "NCCL_IB_TC=0x6a NCCL_IB_SL=010 NCCL_IB_PKEY=1x NCCL_IB_QPS_PER_CONNECTION=4 "+
		"NCCL_IB_TIMEOUT=99999999999999999999 NCCL_CROSS_NIC=on").Link()
	if want := (Link{TrafficClass: 106, SL: 8, PKeyIndex: 1, QPs: 4, Timeout: 18, RetryCount: 7}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestGIDSearch(t *testing.T) {
	// Each address takes two slots, RoCE v1 first.
	port := facts.Port{Port: &rdma.Port{LinkLayer: rdma.Ethernet}}
	for i, address := range []string{"fe80::1", "fd00::1", "10.0.0.1", "10.1.0.1"} {
		for k, kind := range []rdma.GIDType{rdma.GIDRoCEv1, rdma.GIDRoCEv2} {
			port.GIDs = append(port.GIDs, rdma.GID{Index: 2*i + k, Address: netip.MustParseAddr(address), Type: kind})
		}
	}
	for assignments, want := range map[string]int{
		"": 5, "NCCL_IB_ROCE_VERSION_NUM=1": 4, "NCCL_IB_ADDR_FAMILY=AF_INET6": 3, "NCCL_IB_ADDR_RANGE=10.1.0.0/16": 7,
		"NCCL_IB_ADDR_RANGE=10.2.0.0/16": 0, "NCCL_IB_ADDR_RANGE=10.1.0.0": 5, "NCCL_IB_GID_INDEX=9": 9,
	} {
		if got := settings(21, assignments).NCCLChoice(port).GIDIndex; got != want {
			t.Errorf("%q: got %d, want %d", assignments, got, want)
		}
	}
	if got := settings(21, "").ucxChoice(port).GIDIndex; got != 5 {
		t.Errorf("UCX takes %d, want 5", got)
	}
}
