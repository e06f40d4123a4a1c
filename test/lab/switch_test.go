package lab

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"fabricprobe/test/lab/internal/control"
)

const everyone = 0xff

// frame makes a frame between two stations, each known by the byte that fills its address.
func frame(from, to byte, etherType uint16, payload ...byte) []byte {
	header := append(bytes.Repeat([]byte{to}, 6), bytes.Repeat([]byte{from}, 6)...)
	return append(binary.BigEndian.AppendUint16(header, etherType), payload...)
}

// nic is the guest's end of a wire.
type nic struct {
	t    *testing.T
	wire net.Conn
}

func plugIn(t *testing.T, s *netSwitch, node, rail int) nic {
	ours, theirs := net.Pipe()
	s.plug(node, rail, theirs)
	t.Cleanup(func() { _ = ours.Close() })
	return nic{t, ours}
}

func (n nic) send(frame []byte) {
	n.t.Helper()
	// The length and the frame arrive apart, as they may on a socket.
	for _, part := range [][]byte{binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame} {
		if _, err := n.wire.Write(part); err != nil {
			n.t.Fatal(err)
		}
	}
}

// expect checks that these frames arrive, and no others. The clock is synctest's, so the wait takes no time.
func (n nic) expect(frames ...[]byte) {
	n.t.Helper()
	var want []byte
	for _, frame := range frames {
		want = append(binary.BigEndian.AppendUint32(want, uint32(len(frame))), frame...)
	}
	if err := n.wire.SetReadDeadline(time.Now().Add(time.Second)); err != nil {
		n.t.Fatal(err)
	}
	if got, _ := io.ReadAll(n.wire); !bytes.Equal(got, want) {
		n.t.Errorf("got %x, want %x", got, want)
	}
}

func TestSwitchFloodsThenLearnsWithinARail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitch(false)
		a, b, c, otherRail := plugIn(t, s, 1, 0), plugIn(t, s, 2, 0), plugIn(t, s, 3, 0), plugIn(t, s, 2, 1)
		call, answer := frame(1, 2, 0), frame(2, 1, 0)
		a.send(call)
		b.expect(call)
		b.send(answer)
		a.expect(answer)
		c.expect(call)
		otherRail.expect()
	})
}

func TestJoinedRailsLeaveManagementApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitch(true)
		a, otherRail, management := plugIn(t, s, 1, 0), plugIn(t, s, 2, 1), plugIn(t, s, 2, control.Management)
		a.send(frame(1, everyone, 0))
		otherRail.expect(frame(1, everyone, 0))
		management.expect()
	})
}

func TestFilterDropsOnRailsOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitch(false)
		s.setFilter(All(FromNode(1), LargerThan(ethernetHeader)))
		small, large := frame(1, everyone, 0), frame(1, everyone, 0, 0)
		for rail, want := range map[int][][]byte{0: {small}, control.Management: {large, small}} {
			a, b := plugIn(t, s, 1, rail), plugIn(t, s, 2, rail)
			a.send(large)
			a.send(small)
			b.expect(want...)
			b.send(large)
			a.expect(large)
		}
		if got := s.droppedFrames(); got != 1 {
			t.Errorf("counted %d drops, want 1", got)
		}
	})
}

func TestDeafPortHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSwitch(false)
		a, b, _ := plugIn(t, s, 1, 0), plugIn(t, s, 2, 0), plugIn(t, s, 3, 0)
		flood := frame(1, everyone, 0, make([]byte, 100)...)
		for range 2 * portQueue {
			a.send(flood)
			b.expect(flood)
		}
	})
}

func TestProtocolFilters(t *testing.T) {
	packet := func(size, protocolAt int, protocol byte, port uint16) []byte {
		header := make([]byte, size+2)
		header[0], header[protocolAt], header[size] = byte(size/4), protocol, 0xc0 // the last is of the source port
		return binary.BigEndian.AppendUint16(header, port)
	}
	for name, c := range map[string]struct {
		data       []byte
		roce, ipv6 bool
	}{
		"RoCE":            {frame(1, 2, 0x0800, packet(20, 9, 17, 4791)...), true, false},
		"with IP options": {frame(1, 2, 0x0800, packet(24, 9, 17, 4791)...), true, false},
		"over IPv6":       {frame(1, 2, 0x86dd, packet(40, 6, 17, 4791)...), true, true},
		"other UDP":       {frame(1, 2, 0x0800, packet(20, 9, 17, 53)...), false, false},
		"TCP":             {frame(1, 2, 0x0800, packet(20, 9, 6, 4791)...), false, false},
		"ARP":             {frame(1, 2, 0x0806, packet(20, 9, 17, 4791)...), false, false},
		"cut off":         {frame(1, 2, 0x0800, packet(20, 9, 17, 4791)[:22]...), false, false},
	} {
		if f := (Frame{Data: c.data}); RoCE(f) != c.roce || IPv6(f) != c.ipv6 {
			t.Errorf("%s: RoCE is %v and IPv6 is %v", name, RoCE(f), IPv6(f))
		}
	}
}

func TestLossIsSeededAndNearItsRate(t *testing.T) {
	first, second, lost := Loss(2, 1), Loss(2, 1), 0
	for range 100_000 {
		picked := first(Frame{})
		if picked != second(Frame{}) {
			t.Fatal("one seed gave two orders")
		}
		if picked {
			lost++
		}
	}
	if lost < 1800 || lost > 2200 {
		t.Errorf("lost %d of 100000, want about 2000", lost)
	}
}
