package verbs

// #include "library.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"syscall"
	"unsafe"
)

// Device is an open RDMA device, with one protection domain.
type Device struct {
	name    string
	context *C.struct_ibv_context
	pd      *C.struct_ibv_pd
	// hasEvents is set when reading an event will not block.
	hasEvents         bool
	ports, queueDepth int
	model             string
	// readsAsked and readsServed bound the reads that one QP may have outstanding, and may answer.
	readsAsked, readsServed int
}

// DeviceNames lists the devices that libibverbs has a provider for.
func DeviceNames() (names []string, err error) {
	err = eachDevice(func(name string, _ *C.struct_ibv_device) { names = append(names, name) })
	return names, err
}

func eachDevice(visit func(string, *C.struct_ibv_device)) error {
	if err := load(); err != nil {
		return err
	}
	var count C.int
	list, err := create(callSite{name: "ibv_get_device_list"}, func() (**C.struct_ibv_device, error) {
		list, errno := C.fp_get_device_list(&count)
		return list, errno
	})
	if errors.Is(err, syscall.ENOSYS) {
		return nil // The kernel has no RDMA support loaded, and so no devices.
	}
	if err != nil {
		return err
	}
	defer C.fp_free_device_list(list)
	for _, device := range unsafe.Slice(list, count) {
		visit(C.GoString(C.fp_get_device_name(device)), device)
	}
	return nil
}

// Open opens the device of that name.
func Open(name string) (*Device, error) {
	d := &Device{name: name}
	openErr := d.call("ibv_open_device").failed(syscall.ENODEV)
	err := eachDevice(func(found string, device *C.struct_ibv_device) {
		if found == name {
			d.context, openErr = create(d.call("ibv_open_device"), func() (*C.struct_ibv_context, error) {
				context, errno := C.fp_open_device(device)
				return context, errno
			})
		}
	})
	if err := cmp.Or(err, openErr); err != nil {
		return nil, err
	}
	if err := d.prepare(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) prepare() (err error) {
	d.hasEvents = syscall.SetNonblock(int(d.context.async_fd), true) == nil
	var attr C.struct_ibv_device_attr
	if err := d.call("ibv_query_device").run(func() C.int { return C.fp_query_device(d.context, &attr) }); err != nil {
		return err
	}
	d.ports, d.queueDepth = int(attr.phys_port_cnt), int(min(attr.max_qp_wr, attr.max_cqe))
	d.readsAsked, d.readsServed = min(int(attr.max_qp_init_rd_atom), math.MaxUint8), min(int(attr.max_qp_rd_atom), math.MaxUint8)
	d.model = fmt.Sprintf("%06x:%04x", attr.vendor_id, attr.vendor_part_id)
	d.pd, err = create(d.call("ibv_alloc_pd"), func() (*C.struct_ibv_pd, error) {
		pd, errno := C.fp_alloc_pd(d.context)
		return pd, errno
	})
	return err
}

func (d *Device) call(name string) callSite { return callSite{name, d.name} }

// Model returns the vendor's OUI and its part number, such as 0002c9:1021.
func (d *Device) Model() string { return d.model }

// Ports returns how many the device has.
func (d *Device) Ports() int { return d.ports }

// QueueDepth returns the greatest Depth of a QP.
func (d *Device) QueueDepth() int { return d.queueDepth }

// ReadsServed returns how many of a peer's reads one QP can answer at a time.
func (d *Device) ReadsServed() int { return d.readsServed }

// Close releases the device. It may be called again.
func (d *Device) Close() error {
	return errors.Join(
		destroy(d.call("ibv_dealloc_pd"), &d.pd, func(pd *C.struct_ibv_pd) C.int { return C.fp_dealloc_pd(pd) }),
		destroy(d.call("ibv_close_device"), &d.context, func(c *C.struct_ibv_context) C.int { return C.fp_close_device(c) }),
	)
}

// Events returns the names of the asynchronous events since the last call, such as PORT_ERR.
func (d *Device) Events() []string {
	const most = 1024
	var names []string
	for d.hasEvents && len(names) < most {
		var event C.int
		if d.call("ibv_get_async_event").run(func() C.int { return C.fp_take_event(d.context, &event) }) != nil {
			break
		}
		names = append(names, eventName(int(event)))
	}
	return names
}

func eventName(event int) string {
	names := [...]string{
		"CQ_ERR", "QP_FATAL", "QP_REQ_ERR", "QP_ACCESS_ERR", "COMM_EST", "SQ_DRAINED", "PATH_MIG", "PATH_MIG_ERR",
		"DEVICE_FATAL", "PORT_ACTIVE", "PORT_ERR", "LID_CHANGE", "PKEY_CHANGE", "SM_CHANGE", "SRQ_ERR",
		"SRQ_LIMIT_REACHED", "QP_LAST_WQE_REACHED", "CLIENT_REREGISTER", "GID_CHANGE", "WQ_FATAL",
	}
	if event < 0 || event >= len(names) {
		return fmt.Sprintf("event %d", event)
	}
	return names[event]
}
