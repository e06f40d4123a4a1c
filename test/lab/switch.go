package lab

import (
	"bufio"
	"encoding/binary"
	"io"
	"sync"

	"fabricprobe/test/lab/internal/control"
)

const (
	lengthSize     = 4 // QEMU puts a big-endian length before each frame
	ethernetHeader = 14
	maxFrame       = 1 << 17
	portQueue      = 4096 // frames
)

// netSwitch is a learning Ethernet switch with one segment for each rail.
type netSwitch struct {
	joinRails bool

	mu      sync.Mutex
	ports   []*port
	learnt  map[station]*port
	filter  Filter
	dropped int
}

type station struct {
	segment int
	mac     [6]byte
}

type port struct {
	node, rail, segment int
	queue               chan []byte
}

func newSwitch(joinRails bool) *netSwitch {
	return &netSwitch{joinRails: joinRails, learnt: map[station]*port{}}
}

// plug serves a wire until its far end closes.
func (s *netSwitch) plug(node, rail int, wire io.ReadWriteCloser) {
	p := &port{node: node, rail: rail, segment: rail, queue: make(chan []byte, portQueue)}
	if s.joinRails {
		p.segment = min(rail, 0)
	}
	s.mu.Lock()
	s.ports = append(s.ports, p)
	s.mu.Unlock()
	unplugged := make(chan struct{})
	go p.transmit(wire, unplugged)
	go func() {
		s.receive(p, wire)
		close(unplugged)
		_ = wire.Close()
	}()
}

func (s *netSwitch) receive(from *port, wire io.Reader) {
	reader := bufio.NewReaderSize(wire, maxFrame)
	for {
		prefix, err := reader.Peek(lengthSize)
		if err != nil || binary.BigEndian.Uint32(prefix) > maxFrame {
			return
		}
		packet := make([]byte, lengthSize+binary.BigEndian.Uint32(prefix))
		if _, err := io.ReadFull(reader, packet); err != nil {
			return
		}
		if len(packet) >= lengthSize+ethernetHeader {
			s.forward(from, packet)
		}
	}
}

func (s *netSwitch) forward(from *port, packet []byte) {
	frame := packet[lengthSize:]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.learnt[station{from.segment, [6]byte(frame[6:])}] = from
	if s.filter != nil && from.rail != control.Management && s.filter(Frame{Node: from.node, Rail: from.rail, Data: frame}) {
		s.dropped++
		return
	}
	known := s.learnt[station{from.segment, [6]byte(frame)}]
	for _, to := range s.ports {
		if to != from && to.segment == from.segment && (known == nil || known == to) {
			select {
			case to.queue <- packet:
			default: // a guest whose link is down stops reading, and must not hold up the rest
			}
		}
	}
}

func (p *port) transmit(wire io.Writer, unplugged <-chan struct{}) {
	writer := bufio.NewWriterSize(wire, maxFrame)
	for {
		select {
		case <-unplugged:
			return
		case packet := <-p.queue:
			if _, err := writer.Write(packet); err != nil || len(p.queue) == 0 && writer.Flush() != nil {
				return
			}
		}
	}
}

// setFilter replaces the filter, and returns the one before.
func (s *netSwitch) setFilter(filter Filter) Filter {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.filter, filter = filter, s.filter
	return filter
}

func (s *netSwitch) droppedFrames() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dropped
}
