// Package control is what the lab and a guest's init say to each other, by net/rpc over a virtio console.
package control

import (
	"fmt"
	"syscall"
)

// Path is the PATH of scripts in a guest. Installed programs lie in its first folder.
const Path = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Home is root's home in a guest. It starts empty, and leaves this machine's /root in view.
const Home = "/run/home/root"

// User is an account without privileges in every guest.
const User = "tester"

// Setup tells a guest that has just booted who it is.
type Setup struct {
	Node, Nodes, Rails int
	Share              string // the shared folder, at the same path on both sides
	Modules            string // the kernel's /lib/modules
}

// Signal is a signal for a job's process group.
type Signal struct {
	Job    int
	Signal syscall.Signal
}

// Output is what a job has written so far.
type Output struct{ Stdout, Stderr string }

// Management stands for the management network where a rail's number is expected.
const Management = -1

// Hostname names a node. Nodes count from 1.
func Hostname(node int) string { return fmt.Sprintf("n%d", node) }

// Address is a node's address on a rail, from the range set aside for benchmarks. Rails count from 0.
func Address(node, rail int) string { return fmt.Sprintf("198.18.%d.%d", rail+1, node) }

// Netdev names a rail's network interface.
func Netdev(rail int) string { return fmt.Sprintf("eth%d", rail+1) }

// Device names a rail's Soft-RoCE device.
func Device(rail int) string { return fmt.Sprintf("rxe%d", rail) }
