package rules

// GPUFarNIC is judged from the PCIe tree alone.
var GPUFarNIC = define(Rule{
	Name:  "gpu.far-nic",
	Title: "a GPU has no fabric NIC on its PCIe switch",
	Checks: "The distance from each GPU to its nearest working fabric NIC. Remarks if that is PHB, NODE or SYS and the " +
		"machine has none nearer. Warns if a nearer fabric NIC is down. Data Direct and Grace systems take another route and are spared.",
	Why: "By default NCCL uses GPUDirect RDMA only within PCIe switches, and otherwise copies through host memory. " +
		"Crossing to another socket can halve the rate again.",
	Fix: "Bring the nearer port up. Where there is none, run the ranks that use the network most on the GPUs nearest to a NIC.",
})
