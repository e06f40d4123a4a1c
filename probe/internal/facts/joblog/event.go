package joblog

import (
	"net/netip"
	"slices"
	"time"
)

// Event is one thing that went wrong, or that may have.
type Event struct {
	Kind Kind `json:"kind"`
	// Who it happened to, which for a launcher's message is not who wrote it.
	Who
	Place `json:"place"`
	// Clock is the writer's time of day, or nil. The clocks of two hosts may differ.
	Clock *time.Duration `json:"clock_ns,omitempty"`
	// Day is the writer's date, as DayOf counts it, or 0.
	Day int `json:"day,omitempty"`
	// Text is the message, cut short.
	Text string `json:"text"`
	// Library is who wrote it: "NCCL", "UCX" and so on.
	Library string `json:"library,omitempty"`
	// Following counts the lines of its source that come after it.
	Following int `json:"following,omitempty"`
	// WentOn is set on a program's error after which the source shows further steps of work.
	WentOn bool `json:"went_on,omitempty"`

	// Peer is the other end's host, or its address if no process is known to have that.
	Peer   string `json:"peer,omitempty"`
	Device string `json:"device,omitempty"`
	// PeerDevice is known only where both ends were watched.
	PeerDevice string `json:"peer_device,omitempty"`
	// Number is a completion status, a signal or an exit status. Detail is the part of Text that says what is particular.
	Number int    `json:"number,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Request is "Send" or "Recv", for a completion that says which.
	Request string `json:"request,omitempty"`
	// GIDs are those of a failed connection, the writer's first.
	GIDs []string `json:"gids,omitempty"`
}

// Kind is a type of event.
type Kind string

// What ranks say when something else has gone wrong.
const (
	TimedOut      Kind = "timed-out"
	WatchdogStuck Kind = "watchdog-stuck"
	// Waiting is a backtrace of a thread that waits for a GPU or a collective, and Spinning a listing of GPUs that do.
	Waiting       Kind = "waiting"
	Spinning      Kind = "spinning"
	PeerClosed    Kind = "peer-closed"
	LibraryFailed Kind = "library-failed"
	NotAllJoined  Kind = "not-all-joined"
	Exited        Kind = "exited"
	Signalled     Kind = "signalled"
	// Warning is a message of NCCL's that has no shape of its own.
	Warning   Kind = "warning"
	Traceback Kind = "traceback"
	// SmallShm is a row of df that gives /dev/shm some megabytes.
	SmallShm Kind = "small-shm"
)

// What befalls a connection.
const (
	BadCompletion  Kind = "bad-completion"
	QPRefused      Kind = "qp-refused"
	PortWentDown   Kind = "port-went-down"
	DeviceFatal    Kind = "device-fatal"
	NoConnection   Kind = "no-connection"
	OtherTransport Kind = "other-transport"
	OtherLinkLayer Kind = "other-link-layer"
	OtherVersion   Kind = "other-version"
	OtherSize      Kind = "other-size"
	// OFIFailed is a transfer over libfabric, as on EFA and Slingshot.
	OFIFailed Kind = "ofi-failed"
	// Undelivered is seen from outside, of a job that is running.
	Undelivered Kind = "undelivered"
	// Unanswering and Lagging are what NCCL's RAS says of a rank.
	Unanswering Kind = "unanswering"
	Lagging     Kind = "lagging"
)

// What a rank says of itself.
const (
	Exception         Kind = "exception"
	OutOfGPUMemory    Kind = "out-of-gpu-memory"
	CUDAFailed        Kind = "cuda-failed"
	HeapDamaged       Kind = "heap-damaged"
	CrashInRAS        Kind = "crash-in-ras"
	CannotLock        Kind = "cannot-lock"
	CannotRegisterGPU Kind = "cannot-register-gpu"
	NoDMABuf          Kind = "no-dma-buf"
	GIDUnreadable     Kind = "gid-unreadable"
	NoInterface       Kind = "no-interface"
	PortTaken         Kind = "port-taken"
	ShmFull           Kind = "shm-full"
	ShmRemoved        Kind = "shm-removed"
	DuplicateGPU      Kind = "duplicate-gpu"
	NoMulticast       Kind = "no-multicast"
	NoFabricManager   Kind = "no-fabric-manager"
	NoPeerAccess      Kind = "no-peer-access"
	DriverMismatch    Kind = "driver-mismatch"
	NoDriver          Kind = "no-driver"
	NoGPUs            Kind = "no-gpus"
	NoGlooInterface   Kind = "no-gloo-interface"
	TooManyFiles      Kind = "too-many-files"
	NVLinkUnusable    Kind = "nvlink-unusable"
	NoIMEX            Kind = "no-imex"
	NoRDMADevice      Kind = "no-rdma-device"
	CannotExecute     Kind = "cannot-execute"
	CannotReadPeer    Kind = "cannot-read-peer"
	SMIFailed         Kind = "smi-failed"
	GPUsWithdrawn     Kind = "gpus-withdrawn"
	NoIBGDA           Kind = "no-ibgda"
	BadSetting        Kind = "bad-setting"
	WrongProvider     Kind = "wrong-provider"
	CannotOpenNIC     Kind = "cannot-open-nic"
	UnknownDevice     Kind = "unknown-device"
	UnknownTransport  Kind = "unknown-transport"
	NoTransport       Kind = "no-transport"
	TooFewSlots       Kind = "too-few-slots"
	NoSuchGPU         Kind = "no-such-gpu"
	OlderLibrary      Kind = "older-library"
	NoPMI             Kind = "no-pmi"
	NoRemoteShell     Kind = "no-remote-shell"
)

// What a scheduler or a launcher says.
const (
	OutOfHostMemory Kind = "out-of-host-memory"
	TimeLimit       Kind = "time-limit"
	Cancelled       Kind = "cancelled"
	NotLaunched     Kind = "not-launched"
	CannotBind      Kind = "cannot-bind"
	NodeLost        Kind = "node-lost"
)

// IsEcho reports whether a rank says this of a failure that lies elsewhere.
func (k Kind) IsEcho() bool {
	return slices.Contains([]Kind{TimedOut, WatchdogStuck, Waiting, Spinning, PeerClosed, LibraryFailed, NotAllJoined}, k)
}

// IsSurvivable reports whether jobs often go on after it.
func (k Kind) IsSurvivable() bool {
	return slices.Contains([]Kind{
		Warning, Traceback, SmallShm, Spinning, Lagging, PortWentDown, WrongProvider, CannotOpenNIC, UnknownDevice, UnknownTransport,
		SMIFailed, NoRDMADevice, CannotExecute, CannotReadPeer,
	}, k)
}

// IsAddress reports whether a host goes by its IP address.
func IsAddress(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}

// DayOf numbers a date within its year, which many logs leave out.
func DayOf(date time.Time) int {
	const leapYear = 2000
	return time.Date(leapYear, date.Month(), date.Day(), 0, 0, 0, 0, time.UTC).YearDay()
}

// Time returns the clock as people write it, or "".
func (e *Event) Time() string {
	if e.Clock == nil {
		return ""
	}
	return time.Time{}.Add(*e.Clock).Format(time.TimeOnly)
}

// Since returns how long after another the event's clock is, allowing for midnight between them.
func (e *Event) Since(other *Event) (time.Duration, bool) {
	const day = 24 * time.Hour
	if e.Clock == nil || other.Clock == nil {
		return 0, false
	}
	return (*e.Clock-*other.Clock+day+day/2)%day - day/2, true
}
