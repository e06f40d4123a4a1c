// Package lab runs QEMU guests with a distribution's kernel and Soft-RoCE, joined by a switch in this process.
//
// Node N is named nN and has 198.18.0.N on eth0, the management network. Its rail R is the device rxeR
// on eth(R+1), at 198.18.(R+1).N. No packet leaves the process.
//
// Guests see this machine's files, and keep their own changes in memory. They cache what they have seen,
// so whatever is made or changed after boot must go through Lab.Dir or Lab.Install.
package lab

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"fabricprobe/test/harness"
	"fabricprobe/test/lab/internal/control"
)

// User is an account without privileges in every guest.
const User = control.User

// AsUser goes before a command, to run it as User.
const AsUser = "setpriv --reuid " + User + " --regid " + User + " --init-groups "

const bootTimeout = 2 * time.Minute

// Lab is a set of running guests.
type Lab struct {
	Guests []*Guest
	// Dir is a folder that this process and every guest can read and write, under the same path.
	Dir string
	// Release is the guests' kernel, as uname -r gives it.
	Release string

	options Options
	private string
	net     *netSwitch
}

// Boot starts a lab that lasts as long as the test, with fabricprobe on each guest's PATH.
// It skips the test if the kernel series that the options name is not on offer.
func Boot(tb testing.TB, options Options) *Lab {
	tb.Helper()
	binary := harness.Binary(tb)
	l, err := New(tb.Context(), options)
	if options.Kernel != "" && errors.Is(err, ErrNoKernel) {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := l.Close(); err != nil {
			tb.Error(err)
		}
	})
	if err := l.Install(tb.Context(), binary); err != nil {
		tb.Fatal(err)
	}
	return l
}

// New boots a lab outside a test. The caller closes it.
func New(ctx context.Context, options Options) (*Lab, error) {
	options = options.withDefaults()
	k, err := findKernel(options.Kernel)
	if err != nil {
		return nil, err
	}
	l, err := tryBoot(ctx, options, k)
	if err != nil && ctx.Err() == nil {
		// QEMU's emulation of several CPUs has races. No code under test has run yet, so a second try hides none of its faults.
		log.Printf("lab: booting once more after: %v", err)
		return tryBoot(ctx, options, k)
	}
	return l, err
}

func tryBoot(ctx context.Context, options Options, k kernel) (*Lab, error) {
	private, err := os.MkdirTemp("", "fabricprobe-lab-")
	if err != nil {
		return nil, err
	}
	l := &Lab{Dir: filepath.Join(private, "share"), options: options, private: private, net: newSwitch(options.JoinRails)}
	if err := l.boot(ctx, k); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Lab) boot(ctx context.Context, k kernel) error {
	err := errors.Join(os.Chmod(l.private, 0o755), os.Mkdir(l.Dir, 0o777), os.Chmod(l.Dir, 0o777|os.ModeSticky))
	if err = errors.Join(err, writeInitramfs(l.initramfs(), k)); err != nil {
		return err
	}
	for node := 1; node <= l.options.Nodes; node++ {
		process, err := l.startQEMU(node, k)
		if err != nil {
			return err
		}
		l.Guests = append(l.Guests, &Guest{Name: control.Hostname(node), node: node, qemu: process, mbps: make([]float64, l.options.Rails)})
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	return l.each(func(g *Guest) error {
		setup := control.Setup{Node: g.node, Nodes: l.options.Nodes, Rails: l.options.Rails, Share: l.Dir, Modules: k.path("modules")}
		release, err := g.setUp(ctx, setup)
		if g.node == 1 {
			l.Release = release
		}
		return err
	})
}

func (l *Lab) initramfs() string { return filepath.Join(l.private, "initramfs") }

// each works on all guests at once.
func (l *Lab) each(work func(*Guest) error) error {
	errs := make([]error, len(l.Guests))
	var group sync.WaitGroup
	for i, g := range l.Guests {
		group.Go(func() { errs[i] = work(g) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// Close stops the guests and removes Dir.
func (l *Lab) Close() error {
	for _, g := range l.Guests {
		g.qemu.stop()
	}
	return os.RemoveAll(l.private)
}

// Node returns the guest named nN.
func (l *Lab) Node(n int) *Guest { return l.Guests[n-1] }

// First returns the same lab with only its first nodes, so that a service can be started on those alone.
func (l *Lab) First(nodes int) *Lab {
	part := *l
	part.Guests, part.options.Nodes = l.Guests[:nodes], nodes
	return &part
}

// Install copies a file, as it is now, to /usr/local/bin in every guest.
func (l *Lab) Install(ctx context.Context, program string) error {
	code, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(l.Dir, "install")
	if err != nil {
		return err
	}
	staged := filepath.Join(dir, filepath.Base(program))
	if err := os.WriteFile(staged, code, 0o644); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, DefaultTimeout)
	defer cancel()
	return errors.Join(l.each(func(g *Guest) error { return g.call(ctx, "Install", staged, nil) }), os.RemoveAll(dir))
}

// RunAll runs a script in every guest at once, and fails the test unless it succeeds in each.
func (l *Lab) RunAll(tb testing.TB, script string) {
	tb.Helper()
	if err := l.each(func(g *Guest) error { return g.succeed(script) }); err != nil {
		tb.Fatal(err)
	}
}

// ShortenGIDTables leaves only the first 16 of each port's 1,024 GID slots in sysfs, until its device is renamed.
// Those stay the kernel's own. Under emulation, the empty slots are a third of the time that it takes to read a node.
func (l *Lab) ShortenGIDTables(tb testing.TB) {
	tb.Helper()
	if err := l.each(func(g *Guest) error { return g.ask("ShortenGIDTables", 16, nil) }); err != nil {
		tb.Fatal(err)
	}
}

// Drop makes the switch drop the frames that the filter picks, until the test ends or Drop is called again.
// A nil filter picks none.
func (l *Lab) Drop(tb testing.TB, filter Filter) {
	before := l.net.setFilter(filter)
	tb.Cleanup(func() { l.net.setFilter(before) })
}

// Dropped counts the frames that filters have picked since boot.
func (l *Lab) Dropped() int { return l.net.droppedFrames() }
