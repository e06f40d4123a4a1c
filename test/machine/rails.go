package machine

import (
	"fmt"
	"slices"
	"strings"
)

// InfiniBandHGX returns a healthy HGX server with eight NDR rails, mlx5_0 to mlx5_7. Of each
// ConnectX-6 Dx, the first port (mlx5_8, mlx5_10) is on 100G Ethernet and the second is uncabled.
// host, from 1 to 254, is the last byte of its addresses.
func InfiniBandHGX(host int) *Node {
	n := Boot(HGX(fmt.Sprintf("n%d", host)))
	for i := range 8 {
		n.AddInfiniBand(fmt.Sprintf("mlx5_%d", i), HGXNIC(i), 400)
	}
	n.addManagement(host)
	return n
}

// RoCEHGX is InfiniBandHGX with Ethernet rails. Rail i is the subnet 10.0.i.0/24.
func RoCEHGX(host int) *Node {
	n := Boot(HGX(fmt.Sprintf("n%d", host)))
	for i := range 8 {
		n.AddRoCE(fmt.Sprintf("mlx5_%d", i), HGXNIC(i), 400, fmt.Sprintf("10.0.%d.%d/24", i, host))
	}
	n.addManagement(host)
	return n
}

func (n *Node) addManagement(host int) {
	for i, card := range []string{"0000:1b:00", "0000:9d:00"} {
		n.AddRoCE(fmt.Sprintf("mlx5_%d", 8+2*i), card+".0", 100, fmt.Sprintf("192.168.%d.%d/24", i, host))
		n.AddRoCE(fmt.Sprintf("mlx5_%d", 9+2*i), card+".1", 100, "").State = NoCable
	}
}

// RailsReport returns the two nodes of NVIDIA/nccl issue 1277. Each has eight H100s, four 400G
// NICs, one 200G NIC and four 25G ports. The 400G ones are mlx5_0, 3, 5 and 8 on the first node,
// and mlx5_0, 1, 4 and 5 on the second. The report gives no slots or addresses: here rail i sits
// beside GPU 2i and is the subnet 10.0.i.0/24.
func RailsReport() (first, second *Node) {
	return railsNode(1, "400 25 25 400 200 400 25 25 400"), railsNode(2, "400 400 25 25 400 400 25 25 200")
}

// railsNode takes the rates of mlx5_0, mlx5_1 ... The slow cards fill the slots between the rails.
func railsNode(host int, rates string) *Node {
	n := Boot(HGX(fmt.Sprintf("n%d", host)))
	for _, f := range slices.Clone(n.functions) {
		if f.Vendor == ConnectX7.Vendor && !slices.Contains([]string{HGXNIC(0), HGXNIC(2), HGXNIC(4), HGXNIC(6)}, f.Address) {
			n.Unplug(f.Address)
		}
	}
	rail, cards := -1, 0
	var slot *Function
	for i, rate := range strings.Fields(rates) {
		name := fmt.Sprintf("mlx5_%d", i)
		if rate == "400" {
			rail, slot = rail+1, nil
			n.AddRoCE(name, HGXNIC(2*rail), 400, fmt.Sprintf("10.0.%d.%d/24", rail, host))
			continue
		}
		if slot == nil || len(slot.children) == 2 {
			cards++
			slot = n.Root(address(0, hgxBuses[2*rail], 1+cards, 0), rail/2, RootGen5)
		}
		part, gbps, lanes := ConnectX6Lx, 25, 1
		if rate == "200" {
			part, gbps, lanes = ConnectX6, 200, 4
		}
		function := slot.Add(address(0, hgxBuses[2*rail]+8+cards, 0, len(slot.children)), part)
		n.AddRoCE(name, function.Address, gbps, fmt.Sprintf("192.168.%d.%d/24", i, host)).Lanes = lanes
	}
	return n
}
