package ethlink

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"fabricprobe/probe/internal/facts/rdma"
)

// The messages and transceivers here are simulated, after the kernel's headers and the SFF and CMIS layouts.

func TestDCB(t *testing.T) {
	reply := func(dscps ...uint16) attributes {
		ieee := nl.NewRtAttr(dcbIEEE, nil)
		ieee.AddRtAttr(ieeePFC, append([]byte{8, 1 << 3}, make([]byte, 134)...))
		apps := ieee.AddRtAttr(ieeeApps, nil)
		apps.AddRtAttr(ieeeApp, []byte{1, 5, 0x15, 0x89}) // an Ethertype's
		for _, dscp := range dscps {
			apps.AddRtAttr(ieeeApp, binary.NativeEndian.AppendUint16([]byte{dscpSelector, 3}, dscp))
		}
		return parse(ieee.Serialize())
	}
	qos := decodeDCB(reply(26, 999), true)
	if priority, known := qos.Priority(106); !known || priority != 3 || !qos.Lossless(3) || qos.Lossless(0) {
		t.Errorf("%+v", qos)
	}
	if got := decodeDCB(reply(), true).String(); got != "PFC on priority 3, trust pcp" {
		t.Error(got)
	}
	if other, none := decodeDCB(reply(), false), decodeDCB(nil, true); other.Trust != "" || none != (rdma.QoS{}) {
		t.Error(other, none)
	}
}

func TestFEC(t *testing.T) {
	counts := nl.NewRtAttr(5|unix.NLA_F_NESTED, nil)
	counts.AddRtAttr(2, nil)
	counts.AddRtAttr(3, slices.Concat(nl.Uint64Attr(7), nl.Uint64Attr(3), nl.Uint64Attr(4)))
	link := rdma.Link{Counters: rdma.Counters{}}
	decodeFEC(parse(append(nl.NewRtAttr(4, nl.Uint32Attr(unix.ETHTOOL_LINK_MODE_FEC_RS_BIT)).Serialize(), counts.Serialize()...)), &link)
	if link.FEC != "rs" || len(link.Counters) != 1 || link.Counters[rdma.FECUncorrectable] != 7 {
		t.Errorf("%+v", link)
	}
}

func TestOptics(t *testing.T) {
	type place struct {
		address, page byte
		offset        int
	}
	limits, light := []byte{0x61, 0xa8, 0x03, 0xe8, 0x4e, 0x20, 0x07, 0xd0}, []byte{0x01, 0xf4} // 2.5, 0.1, 2 and 0.2 mW; 0.05 mW
	for name, c := range map[string]struct {
		memory map[place][]byte
		lanes  int
	}{
		"SFP":    {map[place][]byte{{0x50, 0, 0}: {0x03}, {0x50, 0, 92}: {0x68}, {0x51, 0, 32}: limits, {0x51, 0, 104}: light}, 1},
		"QSFP28": {map[place][]byte{{0x50, 0, 0}: {0x11}, {0x50, 3, 0xb0}: limits, {0x50, 0, 0x22}: light}, 4},
		"OSFP":   {map[place][]byte{{0x50, 0, 0}: {0x19}, {0x50, 2, 0xc0}: limits, {0x50, 0x11, 0xba}: light}, 8},
		"copper": {map[place][]byte{{0x50, 0, 0}: {0x11, 0, 0x04}, {0x50, 3, 0xb0}: limits}, 0},
	} {
		readings, err := readOptics(func(at span) ([]byte, error) {
			if at.address == module && at.page == 0 && at.offset < 14 && at.offset+at.length > 3 {
				t.Errorf("%s: %+v holds latched flags", name, at)
			}
			data := make([]byte, at.length)
			copy(data, c.memory[place{at.address, at.page, at.offset}])
			return data, nil
		})
		want := rdma.Reading{What: rdma.ReceivedLight, Lane: 1, Value: 0.05, Alarm: rdma.Range{Low: 0.1, High: 2.5}, Warning: rdma.Range{Low: 0.2, High: 2}}
		if err != nil || len(readings) != c.lanes || c.lanes > 0 && readings[0] != want {
			t.Errorf("%s: %+v, %v", name, readings, err)
		}
	}
	if readings, err := readOptics(func(span) ([]byte, error) { return []byte{0x11}, nil }); err == nil {
		t.Errorf("a short answer gives %+v", readings)
	}
}
