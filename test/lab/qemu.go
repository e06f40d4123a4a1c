package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"fabricprobe/test/lab/internal/control"
)

// qemu is a guest's process.
type qemu struct {
	cmd     *exec.Cmd
	console string // the file that takes the guest's console and QEMU's own messages
	control net.Conn
	monitor net.Conn
	exited  chan struct{}
}

// startQEMU starts a node, with every NIC plugged into the lab's switch.
func (l *Lab) startQEMU(node int, k kernel) (*qemu, error) {
	q := &qemu{
		cmd:     exec.Command("qemu-system-x86_64", l.options.machineArgs()...),
		console: filepath.Join(l.private, control.Hostname(node)+".console"),
		exited:  make(chan struct{}),
	}
	defer func() {
		for _, file := range q.cmd.ExtraFiles {
			_ = file.Close()
		}
	}()
	var fd int
	var err error
	if q.control, fd, err = q.socket(); err != nil {
		return nil, err
	}
	q.add("-kernel", k.path("image"), "-initrd", l.initramfs(), "-serial", "stdio",
		"-append", "rdinit=/labinit "+strings.Join(l.options.kernelArgs(), " "),
		"-chardev", fmt.Sprintf("socket,id=control,fd=%d", fd),
		"-device", "virtio-serial-pci,max_ports=2", "-device", "virtserialport,chardev=control",
		"-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
		"-virtfs", "local,path="+strings.ReplaceAll(l.Dir, ",", ",,")+",mount_tag=share,security_model=none")
	if q.monitor, fd, err = q.socket(); err != nil {
		return nil, errors.Join(err, q.control.Close())
	}
	q.add("-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", fd), "-mon", "chardev=monitor")
	for rail := control.Management; rail < l.options.Rails; rail++ {
		wire, fd, err := q.socket()
		if err != nil {
			return nil, errors.Join(err, q.control.Close())
		}
		l.net.plug(node, rail, wire)
		nic := rail + 1
		q.add("-netdev", fmt.Sprintf("socket,id=wire%d,fd=%d", nic, fd),
			"-device", fmt.Sprintf("pcie-root-port,id=port%d,chassis=%d,hotplug=off", nic, 100+nic),
			"-device", fmt.Sprintf("virtio-net-pci,id=nic%d,aer=on,netdev=wire%[1]d,bus=port%[1]d,mac=52:54:00:00:%02[1]x:%02x,romfile=", nic, node))
	}
	if err := q.start(); err != nil {
		return nil, errors.Join(err, q.control.Close())
	}
	return q, nil
}

func (q *qemu) add(args ...string) { q.cmd.Args = append(q.cmd.Args, args...) }

// socket returns our end of a new socket pair, and the descriptor by which QEMU will know the other.
func (q *qemu) socket() (ours net.Conn, theirs int, err error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, 0, fmt.Errorf("socketpair: %w", err)
	}
	q.cmd.ExtraFiles = append(q.cmd.ExtraFiles, os.NewFile(uintptr(pair[1]), "guest"))
	file := os.NewFile(uintptr(pair[0]), "lab")
	ours, err = net.FileConn(file)
	return ours, syscall.Stderr + len(q.cmd.ExtraFiles), errors.Join(err, file.Close())
}

func (q *qemu) start() error {
	console, err := os.Create(q.console)
	if err != nil {
		return err
	}
	q.cmd.Stdout, q.cmd.Stderr = console, console
	q.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	started := make(chan error)
	go func() {
		// The kernel kills QEMU when the thread that started it ends, so that thread is kept until QEMU does.
		runtime.LockOSThread()
		defer close(q.exited)
		err := q.cmd.Start()
		started <- err
		if err == nil {
			_ = q.cmd.Wait()
		}
	}()
	return errors.Join(<-started, console.Close())
}

func (q *qemu) stop() {
	_ = q.cmd.Process.Kill()
	<-q.exited
	_, _ = q.control.Close(), q.monitor.Close()
}

func (q *qemu) consoleTail() string {
	text, err := os.ReadFile(q.console)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	return strings.Join(lines[max(0, len(lines)-50):], "\n")
}
