package nic

import (
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"fabricprobe/cuda"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/verbs"
)

// toFault sorts an error of the verbs package, and adds the events of its device, which may be nil.
func toFault(err error, device *verbs.Device) error {
	if err == nil {
		return nil
	}
	fault := facts.AsFault(err)
	call, isCall := errors.AsType[*verbs.CallError](err)
	completion, isCompletion := errors.AsType[*verbs.CompletionError](err)
	gpuCall, isGPUCall := errors.AsType[*cuda.CallError](err)
	switch {
	case isGPUCall:
		fault.Kind, fault.Device, fault.Call = facts.FaultCallFailed, gpuCall.Device, gpuCall.Name
	case isCall:
		fault.Kind, fault.Message = kindOfCall(call), call.Name+": "+call.Errno.Error()
		fault.Device, fault.Call, fault.Errno = call.Device, call.Name, int(call.Errno)
	case isCompletion:
		fault.Kind, fault.Status = facts.FaultCompletion, completion.Status
	case errors.Is(err, verbs.ErrStalled):
		fault.Kind = facts.FaultStalled
	case errors.Is(err, verbs.ErrNoLibrary):
		fault.Kind = facts.FaultNoLibrary
	case errors.Is(err, syscall.ENOMEM):
		fault.Kind = facts.FaultNoMemory
	}
	if fault.Kind == facts.FaultNoMemory && fault.Call != "" {
		fault.Memlock = bindingMemlock()
	}
	if device != nil {
		fault.Events = takeEvents(device)
	}
	return fault
}

func takeEvents(device *verbs.Device) []string {
	return slices.Compact(slices.Sorted(slices.Values(device.Events())))
}

// deviceErrnos are those of a device that cannot do its work, whatever the path.
var deviceErrnos = []syscall.Errno{syscall.ENOMEM, syscall.EIO, syscall.EREMOTEIO, syscall.EPERM, syscall.EACCES, syscall.EOPNOTSUPP}

func kindOfCall(call *verbs.CallError) facts.FaultKind {
	pinsMemory := slices.Contains([]string{"ibv_reg_mr", "ibv_create_cq", "ibv_create_qp"}, call.Name)
	switch {
	case call.Name == "ibv_open_device":
		return facts.FaultNoAccess
	case call.Name == "ibv_modify_qp to RTR" && !slices.Contains(deviceErrnos, call.Errno):
		return facts.FaultNoRoute
	case pinsMemory && (call.Errno == syscall.ENOMEM || call.Errno == syscall.EPERM): // EPERM is a limit of zero
		return facts.FaultNoMemory
	}
	return facts.FaultCallFailed
}

// bindingMemlock returns the limit on locked memory, or nil if there is none or the process is exempt.
func bindingMemlock() *uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY || exemptFromMemlock() {
		return nil
	}
	return &limit.Cur
}

// exemptFromMemlock looks for CAP_IPC_LOCK, which counts only in the first user namespace.
func exemptFromMemlock() bool {
	var capabilities [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]) != nil {
		return false
	}
	return proc.Self(machine).InFirstUserNamespace() && capabilities[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0
}
