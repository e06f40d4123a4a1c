// Demo runs a pair test between two lab guests, for "make run" on a machine with no RDMA port.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"fabricprobe/test/lab"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: demo FABRICPROBE-BINARY")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(binary string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	log.Print("\nThis machine has no active RDMA port, so the pair test runs between two emulated guests, on Soft-RoCE.\n" +
		"Its rates are the emulator's. Booting; the first time, a kernel is downloaded.")
	l, err := lab.New(ctx, lab.Options{})
	if err != nil {
		return err
	}
	return errors.Join(pair(ctx, l, binary), l.Close())
}

func pair(ctx context.Context, l *lab.Lab, binary string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err := l.Install(ctx, binary); err != nil {
		return err
	}
	secret := "export FABRICPROBE_TOKEN=" + rand.Text() + rand.Text() + "\n"
	log.Print("\nn2$ fabricprobe serve")
	served, err := l.Node(2).Exec(ctx, secret+`fabricprobe serve &
		until [ "$(ss -Hltn)" ]; do kill -0 $! || exit; sleep 0.1; done`)
	if err != nil {
		return err
	}
	if served.Status != 0 {
		return fmt.Errorf("serve did not start: %v", served)
	}
	log.Print("n1$ fabricprobe pair n2")
	paired, err := l.Node(1).Exec(ctx, secret+"fabricprobe pair n2")
	if err != nil {
		return err
	}
	fmt.Fprint(os.Stderr, paired.Stderr)
	fmt.Print(paired.Stdout)
	if paired.Status != 0 {
		return fmt.Errorf("pair ended with status %d", paired.Status)
	}
	return nil
}
