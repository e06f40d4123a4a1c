package simdev

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Fault is something planted in a node. Where a fault has a Device, a Port or a QP, the zero
// value means all of them.
type Fault interface{ record() faultRecord }

// Hang makes a verb never return, once it has worked After times in the process.
type Hang struct {
	Verb   string // such as "ibv_open_device" or "ibv_poll_cq"
	Device string
	After  int
}

// Crash makes a verb end the process with SIGSEGV, once it has worked After times.
type Crash struct {
	Verb   string
	Device string
	After  int
}

// Fail makes a verb fail with Errno, once it has worked After times.
// A fault on "ibv_reg_mr" also hits ibv_reg_mr_iova2.
type Fail struct {
	Verb   string
	Device string
	After  int
	Errno  syscall.Errno
}

// NoRelaxedOrdering makes a registration that asks for relaxed ordering fail with EINVAL.
type NoRelaxedOrdering struct{ Device string }

// NoDMABuf makes ibv_reg_dmabuf_mr fail with EPROTONOSUPPORT, as on a kernel older than 5.12.
type NoDMABuf struct{ Device string }

// NoPeerMemory makes ibv_reg_mr fail with EFAULT on GPU memory, as without a peer-memory module.
type NoPeerMemory struct{ Device string }

// DeadPath loses every write to or from a port, from After the QP connected. Writes end with
// status 12 when the QP's retries run out, or, if Silent, never.
type DeadPath struct {
	Device string
	Port   int
	QP     int // counts from 1 as the process connects QPs on the device
	After  time.Duration
	Silent bool
}

// Outage loses every write to or from a port for a while, from After the process first connected a QP on the device.
type Outage struct {
	Device     string
	After, For time.Duration
}

// BadRoute loses the connections whose flow label, or else QP number, is a multiple of OneIn. With Gbps it only slows them.
type BadRoute struct {
	Device string
	OneIn  int
	Gbps   float64
}

// NoReads loses every read to or from a port.
type NoReads struct{ Device string }

// DropAbove loses the writes to or from a port that are longer than Bytes.
type DropAbove struct {
	Device string
	Port   int
	Bytes  int
}

// FlipByte inverts the byte at Offset of each write, to or from a port, that is long enough to have one.
type FlipByte struct {
	Device string
	Port   int
	QP     int // as in DeadPath
	Offset int
}

// SlowPort makes a port carry Gbps each way, while it still reports its full rate.
type SlowPort struct {
	Device string
	Port   int
	Gbps   float64
}

// SlowQP holds a connection to at most Gbps each way.
type SlowQP struct {
	Device string
	QP     int // as in DeadPath
	Gbps   float64
}

func (f Hang) record() faultRecord {
	return faultRecord{kind: "hang", verb: f.Verb, device: f.Device, after: int64(f.After)}
}

func (f Crash) record() faultRecord {
	return faultRecord{kind: "crash", verb: f.Verb, device: f.Device, after: int64(f.After)}
}

func (f Fail) record() faultRecord {
	return faultRecord{kind: "fail", verb: f.Verb, device: f.Device, after: int64(f.After), value: float64(f.Errno)}
}

func (f NoRelaxedOrdering) record() faultRecord {
	return faultRecord{kind: "no-relaxed-ordering", device: f.Device}
}

func (f NoDMABuf) record() faultRecord { return faultRecord{kind: "no-dma-buf", device: f.Device} }

func (f NoPeerMemory) record() faultRecord { return faultRecord{kind: "no-peermem", device: f.Device} }

func (f DeadPath) record() faultRecord {
	record := faultRecord{kind: "dead", device: f.Device, port: f.Port, qp: f.QP, after: f.After.Nanoseconds()}
	if f.Silent {
		record.value = 1
	}
	return record
}

func (f Outage) record() faultRecord {
	return faultRecord{kind: "outage", device: f.Device, after: f.After.Nanoseconds(), value: f.For.Seconds()}
}

func (f BadRoute) record() faultRecord {
	return faultRecord{kind: "route", device: f.Device, after: int64(max(f.OneIn, 1)), value: f.Gbps}
}

func (f NoReads) record() faultRecord { return faultRecord{kind: "no-reads", device: f.Device} }

func (f DropAbove) record() faultRecord {
	return faultRecord{kind: "drop", device: f.Device, port: f.Port, value: float64(f.Bytes)}
}

func (f FlipByte) record() faultRecord {
	return faultRecord{kind: "flip", device: f.Device, port: f.Port, qp: f.QP, value: float64(f.Offset)}
}

func (f SlowPort) record() faultRecord {
	return faultRecord{kind: "slow-port", device: f.Device, port: f.Port, value: f.Gbps}
}

func (f SlowQP) record() faultRecord {
	return faultRecord{kind: "slow-qp", device: f.Device, qp: f.QP, value: f.Gbps}
}

// faultRecord mirrors struct fault in c/sim.h.
type faultRecord struct {
	kind, device, verb string
	port, qp           int
	after              int64
	value              float64
}

var faultableVerbs = strings.Fields(`
	ibv_get_device_list ibv_open_device ibv_close_device ibv_query_device ibv_query_port ibv_query_pkey
	ibv_query_gid ibv_query_gid_ex ibv_query_gid_table ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr
	ibv_reg_mr_iova2 ibv_reg_dmabuf_mr ibv_dereg_mr ibv_create_cq ibv_destroy_cq ibv_create_qp
	ibv_modify_qp ibv_query_qp ibv_destroy_qp ibv_post_send ibv_post_recv ibv_poll_cq ibv_get_async_event`)

// check refuses a fault that could never fire, with which a test would prove nothing.
func (r faultRecord) check(c Config) error {
	if r.device != "" && !slices.ContainsFunc(c.Devices, func(d Device) bool { return d.Name == r.device }) {
		return fmt.Errorf("node %s has no device %q", c.Node, r.device)
	}
	if r.value <= 0 && (r.kind == "fail" || strings.HasPrefix(r.kind, "slow")) {
		return errors.New("its errno or rate is not set")
	}
	switch r.kind {
	case "hang", "crash", "fail":
		if !slices.Contains(faultableVerbs, r.verb) {
			return fmt.Errorf("verb %q is none of %v", r.verb, faultableVerbs)
		}
		if r.verb == "ibv_get_device_list" && r.device != "" {
			return errors.New("ibv_get_device_list takes no device")
		}
	case "no-relaxed-ordering", "no-dma-buf", "no-peermem":
	default:
		if c.Mode == Instant {
			return errors.New("the instant mode has no path to damage")
		}
	}
	return nil
}

func (r faultRecord) encode() string {
	return fmt.Sprintf("fault %s %s %d %d %s %d %g",
		r.kind, cmp.Or(r.device, "*"), r.port, r.qp, cmp.Or(r.verb, "-"), r.after, r.value)
}
