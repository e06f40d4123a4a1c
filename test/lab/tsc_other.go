//go:build !amd64

package lab

// readTSC lets the package build where the lab cannot run.
func readTSC() uint64 { return 0 }
