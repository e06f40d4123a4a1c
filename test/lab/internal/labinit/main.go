// Labinit is process 1 of a lab guest. It mounts the host's files and runs scripts for the lab.
package main

import (
	"errors"
	"fmt"
	"log"
	"net/rpc"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

func main() {
	log.SetPrefix("labinit: ")
	if os.Getpid() != 1 {
		log.Fatal("this program runs only as a guest's init")
	}
	log.Fatal(serve()) // the kernel then panics, and QEMU exits
}

func serve() error {
	if err := errors.Join(mount("proc", "/proc"), mount("sysfs", "/sys"), loadModules()); err != nil {
		return err
	}
	if err := enterRoot(); err != nil {
		return err
	}
	port, err := openControlPort()
	if err != nil {
		return err
	}
	guest, err := newGuest()
	if err != nil {
		return err
	}
	if err := rpc.Register(guest); err != nil {
		return err
	}
	rpc.ServeConn(port)
	return errors.New("the lab has gone")
}

func loadModules() error {
	files, err := filepath.Glob("/*.ko")
	if err != nil {
		return err
	}
	for _, file := range files {
		code, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		// A module for a CPU feature refuses to load on a CPU without it.
		if err := unix.InitModule(code, ""); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", file, err)
		}
	}
	return nil
}

// openControlPort waits for the port, which the kernel learns of and connects in the background.
func openControlPort() (*os.File, error) {
	for range 3000 {
		if ports, _ := filepath.Glob("/dev/vport*"); len(ports) > 0 {
			port, err := os.OpenFile(ports[0], os.O_RDWR, 0)
			if err != nil {
				return nil, err
			}
			// A write waits until the host's side is connected, whereas a read would report the end.
			_, err = port.WriteString("\n")
			return port, err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, errors.New("no control port")
}
