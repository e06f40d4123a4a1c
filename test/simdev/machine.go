package simdev

import (
	"strings"

	"fabricprobe/test/machine"
)

// DevicesOf returns the RoCE devices of a test machine, with no route between their /24 subnets. Each rate is a model of its own.
func DevicesOf(node *machine.Node) (devices []Device) {
	for _, nic := range node.NICs {
		address, _, _ := strings.Cut(nic.Address, "/")
		device := RoCEDevice(nic.Name, address)
		device.PartID, device.Ports[0].Gbps, device.Ports[0].Segment = nic.Gbps, float64(nic.Gbps),
			address[:strings.LastIndex(address, ".")]
		devices = append(devices, device)
	}
	return devices
}
