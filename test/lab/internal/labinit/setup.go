package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"fabricprobe/test/lab/internal/control"
)

// mtu leaves room for RoCE's largest payload, 4096 bytes.
const mtu = 4200

// Setup gives the guest its name, files and network, and replies with its kernel's release.
func (*Guest) Setup(setup control.Setup, release *string) error {
	var hosts strings.Builder
	hosts.WriteString("127.0.0.1 localhost\n")
	for node := 1; node <= setup.Nodes; node++ {
		fmt.Fprintln(&hosts, control.Address(node, control.Management), control.Hostname(node))
	}
	var system unix.Utsname
	err := errors.Join(
		unix.Uname(&system), unix.Sethostname([]byte(control.Hostname(setup.Node))),
		replace("/etc/hosts", hosts.String()), replace("/etc/resolv.conf", ""),
		os.WriteFile("/proc/sys/kernel/pid_max", []byte("4194304"), 0), // so that no two jobs get one ID
		// libibverbs loads every provider that is listed here, each time that a process starts.
		os.RemoveAll("/etc/libibverbs.d"), replace("/etc/libibverbs.d/rxe.driver", "driver rxe\n"),
		makeAccounts(), linkModules(setup.Modules),
		mountFrom("share", "9p", setup.Share, ninePOptions),
		joinNetwork(setup),
	)
	*release = unix.ByteSliceToString(system.Release[:])
	return err
}

func joinNetwork(setup control.Setup) error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	err = netlink.LinkSetUp(loopback)
	for rail := control.Management; rail < setup.Rails && err == nil; rail++ {
		err = joinRail(setup.Node, rail)
	}
	if err != nil {
		return err
	}
	for rail := range setup.Rails {
		for !railReady(rail) { // the lab keeps the deadline
			time.Sleep(20 * time.Millisecond)
		}
	}
	// There is no udev to open the verbs devices to every user, as rdma-core's rules do.
	devices, err := filepath.Glob("/dev/infiniband/uverbs*")
	for _, device := range devices {
		err = errors.Join(err, os.Chmod(device, 0o666))
	}
	return err
}

func joinRail(node, rail int) error {
	name := control.Netdev(rail)
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	address, err := netlink.ParseAddr(control.Address(node, rail) + "/24")
	if err != nil {
		return err
	}
	err = errors.Join(
		// Without duplicate detection the link-local address is usable at once.
		os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/accept_dad", []byte("0"), 0),
		netlink.AddrAdd(link, address), netlink.LinkSetMTU(link, mtu), netlink.LinkSetUp(link),
	)
	if err == nil && rail != control.Management {
		err = netlink.RdmaLinkAdd(control.Device(rail), "rxe", name)
	}
	if err != nil {
		return fmt.Errorf("set up %s: %w", name, err)
	}
	return nil
}

// railReady reports whether the kernel, which does this in the background, has made the IPv4 GID and seen the link come up.
func railReady(rail int) bool {
	gid, _ := os.ReadFile("/sys/class/infiniband/" + control.Device(rail) + "/ports/1/gids/1")
	state, _ := os.ReadFile("/sys/class/net/" + control.Netdev(rail) + "/operstate")
	return strings.Contains(string(gid), ":ffff:") && string(state) == "up\n"
}

// Install copies a program from the shared folder into memory, where it starts fast, and onto the PATH.
func (*Guest) Install(source string, _ *bool) error {
	code, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	target := filepath.Join(filepath.SplitList(control.Path)[0], filepath.Base(source))
	return errors.Join(os.RemoveAll(target), os.WriteFile(target, code, 0o755))
}
