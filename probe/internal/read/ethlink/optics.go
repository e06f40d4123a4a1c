package ethlink

import (
	"encoding/binary"
	"errors"

	"fabricprobe/probe/internal/facts/rdma"
)

// span is a range of a transceiver's memory. Offsets from 128 on are in its page.
type span struct {
	address, page  byte
	offset, length int
}

const module, sfpMonitor = 0x50, 0x51

// monitor says where a quantity's values are, two bytes for each lane, and where its four limits.
type monitor struct {
	what           rdma.Quantity
	values, limits span
}

// The layouts of SFF-8472, SFF-8636 and CMIS. None holds a latched flag, which reading would clear.
var (
	sfp = []monitor{
		{rdma.Celsius, span{sfpMonitor, 0, 96, 2}, span{sfpMonitor, 0, 0, 8}},
		{rdma.ReceivedLight, span{sfpMonitor, 0, 104, 2}, span{sfpMonitor, 0, 32, 8}},
		{rdma.SentLight, span{sfpMonitor, 0, 102, 2}, span{sfpMonitor, 0, 24, 8}},
	}
	qsfp = []monitor{
		{rdma.Celsius, span{module, 0, 22, 2}, span{module, 3, 128, 8}},
		{rdma.ReceivedLight, span{module, 0, 34, 8}, span{module, 3, 176, 8}},
		{rdma.SentLight, span{module, 0, 50, 8}, span{module, 3, 192, 8}},
	}
	cmis = []monitor{
		{rdma.Celsius, span{module, 0, 14, 2}, span{module, 2, 128, 8}},
		{rdma.ReceivedLight, span{module, 0x11, 186, 16}, span{module, 2, 192, 8}},
		{rdma.SentLight, span{module, 0x11, 154, 16}, span{module, 2, 176, 8}},
	}
)

type moduleReader func(span) ([]byte, error)

func (read moduleReader) whole(at span) ([]byte, error) {
	data, err := read(at)
	if err == nil && len(data) != at.length {
		err = errors.New("the transceiver's answer is cut short")
	}
	return data, err
}

// monitorsOf goes by the identifiers of SFF-8024. A module with flat memory, as a copper cable is, has no limits.
func monitorsOf(read moduleReader) ([]monitor, error) {
	head, err := read.whole(span{module, 0, 0, 3})
	if err != nil {
		return nil, err
	}
	switch id, status := head[0], head[2]; {
	case id == 0x03:
		const monitored, calibrated = 0x40, 0x20
		kind, err := read.whole(span{module, 0, 92, 1})
		if err != nil || kind[0]&(monitored|calibrated) != monitored|calibrated {
			return nil, err
		}
		return sfp, nil
	case (id == 0x0c || id == 0x0d || id == 0x11) && status&0x04 == 0:
		return qsfp, nil
	case (id == 0x18 || id == 0x19 || id == 0x1b || 0x1e <= id && id <= 0x20) && status&0x80 == 0:
		return cmis, nil
	}
	return nil, nil
}

func readOptics(read moduleReader) (readings []rdma.Reading, _ error) {
	monitors, err := monitorsOf(read)
	if err != nil {
		return nil, err
	}
	for _, m := range monitors {
		limits, err := read.whole(m.limits)
		if err != nil {
			return readings, err
		}
		values, err := read.whole(m.values)
		if err != nil {
			return readings, err
		}
		at := func(data []byte, i int) float64 {
			word := binary.BigEndian.Uint16(data[2*i:])
			if m.what == rdma.Celsius {
				return float64(int16(word)) / 256
			}
			return float64(word) / 10000
		}
		reading := rdma.Reading{
			What: m.what, Alarm: rdma.Range{High: at(limits, 0), Low: at(limits, 1)},
			Warning: rdma.Range{High: at(limits, 2), Low: at(limits, 3)},
		}
		for lane := 0; lane < len(values)/2 && reading.Alarm.Low < reading.Alarm.High; lane++ {
			if reading.Value = at(values, lane); m.what != rdma.Celsius {
				reading.Lane = lane + 1
			}
			readings = append(readings, reading)
		}
	}
	return readings, nil
}
