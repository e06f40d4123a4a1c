package envnames

import "strings"

// EnableIBGDA asks NVSHMEM to have the GPU drive the NIC.
const EnableIBGDA = "NVSHMEM_IB_ENABLE_IBGDA"

// NVSHMEMTrue reads a switch as NVSHMEM does, by its first letter.
func NVSHMEMTrue(value string) bool { return value != "" && !strings.ContainsAny(value[:1], "0nNfF") }
