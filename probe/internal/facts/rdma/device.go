// Package rdma holds RDMA devices, their ports and the IP network beneath them, as plain data.
package rdma

import (
	"cmp"
	"strconv"
	"strings"
)

// Limits on what one source may hold.
const (
	MaxDevices = 4096
	MaxPorts   = 255
	// MaxNetworkEntries bounds each of interfaces, routes and rules.
	MaxNetworkEntries = 65536
)

// Device is one entry of /sys/class/infiniband.
type Device struct {
	Name     string `json:"name"`
	Driver   string `json:"driver,omitempty"`
	Model    string `json:"model,omitempty"` // hca_type, or else the PCI vendor and device
	BoardID  string `json:"board_id,omitempty"`
	Firmware string `json:"firmware,omitempty"`
	GUID     string `json:"guid,omitempty"`
	Place
	// VerbsFile is the device's name under /dev/infiniband.
	VerbsFile string `json:"verbs_file,omitempty"`
	// VerbsABI is the version of the kernel driver's interface to its provider.
	VerbsABI int `json:"verbs_abi,omitempty"`
	// LaterFunction marks one that is not the first of its card, in a source that shows no PCI addresses.
	LaterFunction bool `json:"later_function,omitempty"`
	// IWARP marks a device that runs over TCP, and so has no use for GIDs.
	IWARP bool `json:"iwarp,omitempty"`
	// SwitchManagement marks the bridge that manages NVSwitches on B200 boards. It is no rail.
	SwitchManagement bool `json:"switch_management,omitempty"`
	// ControlOnly marks a device that steers a NIC and carries no job's data: the planes of an XDR
	// port (smi0), or the ports of the NIC's own switch in switchdev mode. Those ports are left out.
	ControlOnly bool   `json:"control_only,omitempty"`
	Ports       []Port `json:"ports"`
	// Unread is the first failure met while reading the device.
	Unread string `json:"unread,omitempty"`
}

// IsMLX5 reports whether NVIDIA's current driver runs the device. A pasted listing shows that only by the name.
func (d *Device) IsMLX5() bool { return strings.HasPrefix(cmp.Or(d.Driver, d.Name), "mlx5_") }

// IsEFA reports whether the device is AWS's, which has no RC transport.
func (d *Device) IsEFA() bool { return d.Driver == "efa" || strings.HasPrefix(d.Model, "1d0f:efa") }

// providers names libibverbs' plugin for the drivers that bind a NIC's PCI function.
var providers = map[string]string{
	"mlx5_core": "mlx5", "mlx4_core": "mlx4", "bnxt_en": "bnxt_re", "ice": "irdma", "efa": "efa", "ionic": "ionic",
	"hfi1": "hfi1verbs", "cxgb4": "cxgb4", "qede": "qedr", "erdma": "erdma", "mana": "mana",
}

// Provider returns the name of the plugin through which libibverbs drives the device, or "" if that is unknown.
func (d *Device) Provider() string { return providers[d.Driver] }

// Place says where a device sits in the machine. A software device sits where its netdev does.
type Place struct {
	PCI       string `json:"pci,omitempty"`        // full address, such as 0000:18:00.0; empty if unknown
	NUMANode  int    `json:"numa_node"`            // -1 if unknown
	LocalCPUs string `json:"local_cpus,omitempty"` // a kernel CPU list, such as 0-15,32-47
	Parent    string `json:"parent,omitempty"`     // the netdev under a Soft-RoCE or Soft-iWARP device
	VF        bool   `json:"vf,omitempty"`         // an SR-IOV virtual function
}

// PortName is how findings and flags name a port: mlx5_0:1.
func PortName(device string, port int) string {
	return device + ":" + strconv.Itoa(port)
}

// CompareNames orders names as people do: mlx5_2 before mlx5_10.
func CompareNames(a, b string) int {
	restA, restB := a, b
	for restA != "" && restB != "" {
		runA, runB := leadingRun(restA), leadingRun(restB)
		if isDigit(runA[0]) && isDigit(runB[0]) && len(runA) != len(runB) {
			return len(runA) - len(runB)
		}
		if runA != runB {
			return strings.Compare(runA, runB)
		}
		restA, restB = restA[len(runA):], restB[len(runB):]
	}
	return len(restA) - len(restB)
}

// leadingRun returns the digits, or the non-digits, that s starts with.
func leadingRun(s string) string {
	end := 1
	for end < len(s) && isDigit(s[end]) == isDigit(s[0]) {
		end++
	}
	return s[:end]
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
