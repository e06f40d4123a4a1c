package facts

import (
	"strings"
	"time"

	"fabricprobe/affinity"
)

// Platform says what the kernel runs on. It is empty when the source does not say.
type Platform string

// The platforms.
const (
	BareMetal Platform = "bare-metal"
	VM        Platform = "vm"
)

// IOMMUMode says what happens to DMA addresses. It is empty when the source does not say.
type IOMMUMode string

// The IOMMU modes.
const (
	IOMMUOff         IOMMUMode = "off"
	IOMMUPassthrough IOMMUMode = "passthrough"
	IOMMUTranslating IOMMUMode = "translating"
)

// Host holds what is true of the whole machine. Whatever the source does not say is empty.
type Host struct {
	Product  string   `json:"product,omitempty"`
	Platform Platform `json:"platform,omitempty"`
	// IOMMU is the mode of most IOMMU groups.
	IOMMU   IOMMUMode `json:"iommu,omitempty"`
	Cmdline string    `json:"cmdline,omitempty"`
	// BootID tells two boots apart, between which counters cannot be compared.
	BootID string `json:"boot_id,omitempty"`
	// Uptime is the time since boot.
	Uptime time.Duration `json:"uptime_ns,omitempty"`
	// Versions holds the kernel's, the drivers' and the libraries', by the names below.
	Versions map[string]string `json:"versions,omitempty"`
	// PeerMemory lists the loaded GPUDirect peer-memory modules. With dma-buf none is needed.
	PeerMemory Names `json:"peer_memory,omitzero"`
	// NVIDIAOptions are those that the module was loaded with. GDRCopy is set if gdrdrv is loaded.
	NVIDIAOptions NVIDIAOptions `json:"nvidia_options,omitzero"`
	GDRCopy       bool          `json:"gdrcopy,omitempty"`
	// Providers lists libibverbs' plugins on the library path, such as mlx5.
	Providers Names `json:"providers,omitzero"`
	// NetPlugins lists the NCCL network plugins on the library path.
	NetPlugins Names `json:"net_plugins,omitzero"`
	// NCCLConf holds the lines of /etc/nccl.conf that set something, as they are written but for any secret.
	NCCLConf []string `json:"nccl_conf,omitempty"`
	// HiddenNCCLConf is the same of the host's file, where the facts are those of a job in a container that has none.
	HiddenNCCLConf []string `json:"hidden_nccl_conf,omitempty"`

	// Pod is set if the machine was read from inside one.
	Pod *Pod `json:"pod,omitempty"`
}

// NCCLSetting returns what /etc/nccl.conf sets a variable to. Its first line wins, as in NCCL.
func (h Host) NCCLSetting(name string) string {
	for _, line := range h.NCCLConf {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return value
		}
	}
	return ""
}

// The keys of Host.Versions, beside those of kernel modules, which go by their own names.
const (
	VersionKernel     = "kernel"
	VersionLibibverbs = "libibverbs"
	VersionNCCL       = "libnccl"
)

// Names is a sorted list that tells "none" from "the source does not say".
type Names struct {
	Known bool     `json:"known"`
	List  []string `json:"list,omitempty"`
}

// Role says why a process's limits matter.
type Role string

// The roles.
const (
	RoleUser   Role = "user"   // who ran fabricprobe, before any sudo
	RoleSlurmd Role = "slurmd" // whose limits Slurm jobs inherit
	RoleJob    Role = "job"    // the process named by --pid
)

// Unlimited is the value of a limit that is not set.
const Unlimited = -1

// Process is a process whose limits and permissions a job would share.
type Process struct {
	Role    Role   `json:"role"`
	PID     int    `json:"pid"`
	Command string `json:"command,omitempty"`
	UID     int    `json:"uid"`
	// Memlock is the soft limit on locked memory in bytes, or Unlimited.
	Memlock     int64 `json:"memlock"`
	MemlockHard int64 `json:"memlock_hard"`
	// IPCLock is set when CAP_IPC_LOCK lifts the limit.
	IPCLock bool `json:"ipc_lock,omitempty"`
	// ShmBytes is the size of the job's /dev/shm; 0 if unknown.
	ShmBytes int64 `json:"shm_bytes,omitempty"`
	// Rank is set if a launcher started the job as one of its ranks.
	Rank bool `json:"rank,omitempty"`
	// Quota is the job's limit on CPU time, with its cgroup's totals.
	Quota *affinity.Quota `json:"cpu_quota,omitempty"`
	// IBGDA is set if its environment asks NVSHMEM to have the GPU drive the NIC.
	IBGDA bool `json:"ibgda,omitempty"`
}

// Obstacle is what keeps a job from a device.
type Obstacle string

// The obstacles.
const (
	Hidden      Obstacle = "hidden"       // the host has the device and the job's namespace does not
	NoVerbs     Obstacle = "no-verbs"     // ib_uverbs has made no entry for it
	FileMissing Obstacle = "file-missing" // its file under /dev/infiniband is absent
	Denied      Obstacle = "denied"       // the file's mode keeps the user out
	NoProvider  Obstacle = "no-provider"  // libibverbs does not list it
	OpenFailed  Obstacle = "open-failed"  // libibverbs cannot open it
)

// Access says whether jobs can use the verbs devices.
type Access struct {
	// Known is set when the source shows /dev/infiniband or its absence.
	Known bool `json:"known"`
	// NoLibrary is set if libibverbs could not be loaded.
	NoLibrary bool `json:"no_library,omitempty"`
	// LibraryError says why libibverbs could not be asked.
	LibraryError string    `json:"library_error,omitempty"`
	Blocked      []Blocked `json:"blocked,omitempty"`
	// StuckCalls holds the libibverbs calls that hung or crashed.
	StuckCalls []Stuck `json:"stuck_calls,omitempty"`
}

// Blocked is a device that a job cannot use.
type Blocked struct {
	Device   string   `json:"device"`
	Obstacle Obstacle `json:"obstacle"`
	Detail   string   `json:"detail,omitempty"`
}

// Stuck is a read or a call that never returned.
type Stuck struct {
	Device string `json:"device,omitempty"` // an RDMA device, an interface or a PCI address
	Action string `json:"action"`           // such as "reading /sys/class/infiniband/mlx5_0/fw_ver"
}
