package verbs

// #include "library.h"
// #include "pingpong.h"
import "C"

import (
	"cmp"
	"errors"
	"math/bits"
	"math/rand/v2"
	"net/netip"
)

// retryCount is how often a packet is sent again before its write fails. It is not the usual 7,
// which Soft-RoCE takes to mean for ever.
const retryCount = 6

// Op is the operation that a QP is made for.
type Op int

// The operations.
const (
	Write Op = iota
	Read
	Send
)

func (op Op) opcode() C.enum_ibv_wr_opcode {
	return [...]C.enum_ibv_wr_opcode{Write: C.IBV_WR_RDMA_WRITE, Read: C.IBV_WR_RDMA_READ, Send: C.IBV_WR_SEND}[op]
}

// QP is a reliable-connection queue pair with a completion queue of its own, so that any thread can drive it.
type QP struct {
	device *Device
	qp     *C.struct_ibv_qp
	cq     *C.struct_ibv_cq
	// inbound is the CQ of a QP with Receives, which another thread polls.
	inbound *C.struct_ibv_cq
	config  QPConfig
	psn     uint32
}

// QPConfig describes a new QP.
type QPConfig struct {
	Port      int
	PKeyIndex int
	// Depth is how many writes may be outstanding.
	Depth int
	// Inline is the largest write to copy into the work request. The device may grant less.
	Inline int
	// Immediate lets the QP take writes with immediate data, as a PingPong in DeviceMemory needs.
	Immediate bool
	// Op is what the QP posts, and all that it allows its peer.
	Op Op
	// Receives is how many a Receiver keeps posted for the peer's sends.
	Receives int
}

// QPAddress is what a peer needs to connect to a QP.
type QPAddress struct {
	Number uint32
	PSN    uint32
}

// Route says how to reach the peer's port.
type Route struct {
	LID uint16
	// GID, when valid, adds a global route header from the local slot GIDIndex. RoCE needs one.
	GID          netip.Addr
	GIDIndex     int
	TrafficClass int
	SL           int
	// MTU is in bytes: a power of two from 256 to 4096.
	MTU int
	// Timeout sets the wait for an acknowledgement to 4.096 µs × 2^Timeout. Zero waits for ever.
	Timeout int
	// FlowLabel, of 20 bits, goes in the global route header. Most RoCE v2 drivers make the UDP source port from it.
	FlowLabel int
	// ReadsServed is that of the peer's device, for a QP that reads.
	ReadsServed int
}

// NewQP makes a QP that is ready to be connected.
func (d *Device) NewQP(config QPConfig) (*QP, error) {
	q := &QP{device: d, config: config, psn: rand.Uint32N(1 << 24)}
	if err := q.create(); err != nil {
		return nil, errors.Join(err, q.Close())
	}
	return q, nil
}

func (q *QP) create() (err error) {
	// The CQ has room for every write, signalled or not, since an error flushes them all into it.
	q.cq, err = q.createCQ(q.config.Depth + q.receives())
	if err == nil && q.config.Receives > 0 {
		q.inbound, err = q.createCQ(q.config.Receives)
	}
	if err != nil {
		return err
	}
	// No query gives a device's inline limit, so smaller sizes are tried in turn.
	for err = q.createQP(); err != nil && q.config.Inline > 0; err = q.createQP() {
		q.config.Inline = q.config.Inline / 2 &^ 15
	}
	if err != nil {
		return err
	}
	err = q.modify("INIT", C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS, C.struct_ibv_qp_attr{
		qp_state:        C.IBV_QPS_INIT,
		pkey_index:      C.uint16_t(q.config.PKeyIndex),
		port_num:        C.uint8_t(q.config.Port),
		qp_access_flags: [...]C.uint{Write: C.IBV_ACCESS_REMOTE_WRITE, Read: C.IBV_ACCESS_REMOTE_READ, Send: 0}[q.config.Op],
	})
	for i := 0; err == nil && i < q.receives(); i++ {
		err = q.device.call("ibv_post_recv").run(func() C.int { return C.fp_post_receive(q.qp) })
	}
	return err
}

func (q *QP) createCQ(entries int) (*C.struct_ibv_cq, error) {
	return create(q.device.call("ibv_create_cq"), func() (*C.struct_ibv_cq, error) {
		cq, errno := C.fp_create_cq(q.device.context, C.int(entries))
		return cq, errno
	})
}

// receives returns how many receives the QP keeps posted for immediate data.
func (q *QP) receives() int {
	if q.config.Immediate {
		return C.FP_PINGPONG_DEPTH
	}
	return 0
}

func (q *QP) createQP() (err error) {
	attr := C.struct_ibv_qp_init_attr{
		send_cq: q.cq,
		recv_cq: cmp.Or(q.inbound, q.cq),
		qp_type: C.IBV_QPT_RC,
		cap: C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(q.config.Depth), max_send_sge: 1, max_inline_data: C.uint32_t(q.config.Inline),
			max_recv_wr: C.uint32_t(max(q.receives(), q.config.Receives, 1)), max_recv_sge: 1,
		},
	}
	q.qp, err = create(q.device.call("ibv_create_qp"), func() (*C.struct_ibv_qp, error) {
		qp, errno := C.fp_create_qp(q.device.pd, &attr)
		return qp, errno
	})
	return err
}

func (q *QP) modify(state string, mask C.int, attr C.struct_ibv_qp_attr) error {
	return q.device.call("ibv_modify_qp to " + state).run(func() C.int { return C.fp_modify_qp(q.qp, &attr, mask|C.IBV_QP_STATE) })
}

// Address returns what the peer needs to connect.
func (q *QP) Address() QPAddress { return QPAddress{Number: uint32(q.qp.qp_num), PSN: q.psn} }

// Connect makes the QP ready to send to the peer's, and to take its writes.
func (q *QP) Connect(route Route, peer QPAddress) error {
	const rnrTimer, hopLimit, forEver = 12, 255, 7
	asked, served, rnrRetries := 1, 1, retryCount
	switch q.config.Op {
	case Read:
		asked, served = max(min(q.device.readsAsked, route.ReadsServed), 1), q.device.readsServed
	case Send: // A receiver that loses its CPU is no fault of the link.
		rnrRetries = forEver
	}
	path := C.struct_ibv_ah_attr{dlid: C.uint16_t(route.LID), sl: C.uint8_t(route.SL), port_num: C.uint8_t(q.config.Port)}
	if route.GID.IsValid() {
		path.is_global = 1
		path.grh = C.struct_ibv_global_route{
			dgid:          route.GID.As16(),
			sgid_index:    C.uint8_t(route.GIDIndex),
			hop_limit:     hopLimit,
			flow_label:    C.uint32_t(route.FlowLabel),
			traffic_class: C.uint8_t(route.TrafficClass),
		}
	}
	const receiveMask = C.IBV_QP_AV | C.IBV_QP_PATH_MTU | C.IBV_QP_DEST_QPN | C.IBV_QP_RQ_PSN |
		C.IBV_QP_MAX_DEST_RD_ATOMIC | C.IBV_QP_MIN_RNR_TIMER
	err := q.modify("RTR", receiveMask, C.struct_ibv_qp_attr{
		qp_state:           C.IBV_QPS_RTR,
		ah_attr:            path,
		path_mtu:           C.enum_ibv_mtu(bits.Len(uint(route.MTU)) - 8),
		dest_qp_num:        C.uint32_t(peer.Number),
		rq_psn:             C.uint32_t(peer.PSN),
		max_dest_rd_atomic: C.uint8_t(served),
		min_rnr_timer:      rnrTimer,
	})
	if err != nil {
		return err
	}
	const sendMask = C.IBV_QP_SQ_PSN | C.IBV_QP_TIMEOUT | C.IBV_QP_RETRY_CNT | C.IBV_QP_RNR_RETRY | C.IBV_QP_MAX_QP_RD_ATOMIC
	return q.modify("RTS", sendMask, C.struct_ibv_qp_attr{
		qp_state:      C.IBV_QPS_RTS,
		sq_psn:        C.uint32_t(q.psn),
		timeout:       C.uint8_t(route.Timeout),
		retry_cnt:     retryCount,
		rnr_retry:     C.uint8_t(rnrRetries),
		max_rd_atomic: C.uint8_t(asked),
	})
}

// Close destroys the QP and its CQ. It may be called again.
func (q *QP) Close() error {
	destroyCQ := func(cq *C.struct_ibv_cq) C.int { return C.fp_destroy_cq(cq) }
	return errors.Join(
		destroy(q.device.call("ibv_destroy_qp"), &q.qp, func(qp *C.struct_ibv_qp) C.int { return C.fp_destroy_qp(qp) }),
		destroy(q.device.call("ibv_destroy_cq"), &q.cq, destroyCQ),
		destroy(q.device.call("ibv_destroy_cq"), &q.inbound, destroyCQ),
	)
}
