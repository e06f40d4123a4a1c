package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// ShortenGIDTables covers each port's folder of GIDs with one that links to its first slots.
func (*Guest) ShortenGIDTables(slots int, _ *bool) error {
	tables, err := filepath.Glob("/sys/class/infiniband/*/ports/1/gids")
	for _, table := range tables {
		if _, absent := os.Stat(filepath.Join(table, strconv.Itoa(slots))); absent == nil {
			err = errors.Join(err, shortenTable(table, slots))
		}
	}
	return err
}

func shortenTable(table string, slots int) error {
	whole, err := os.MkdirTemp("/run", "gids")
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Mount(table, whole, "", unix.MS_BIND, ""), mount("tmpfs", table, "mode=755")); err != nil {
		return err
	}
	for slot := range slots {
		name := strconv.Itoa(slot)
		err = errors.Join(err, os.Symlink(filepath.Join(whole, name), filepath.Join(table, name)))
	}
	return err
}
