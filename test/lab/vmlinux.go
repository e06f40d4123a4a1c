package lab

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"os"
)

// uncompressImage replaces a bzImage by the ELF kernel inside it, if QEMU can start that directly.
// An emulated guest would spend up to six seconds uncompressing it at every boot.
func uncompressImage(path string) error {
	image, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	payload := compressedKernel(image)
	unpacker := unpackerFor(payload)
	if unpacker == "" {
		return nil
	}
	packed := path + ".packed"
	if err := os.WriteFile(packed, payload, 0o644); err != nil {
		return err
	}
	vmlinux, err := output("", unpacker, "-dc", packed)
	if err = errors.Join(err, os.Remove(packed)); err != nil || !hasPVHEntry(vmlinux) {
		return err
	}
	return os.WriteFile(path, vmlinux, 0o644)
}

// compressedKernel finds the payload by the x86 boot protocol's header.
func compressedKernel(image []byte) []byte {
	const setupSectors, payloadOffset, payloadLength, sizeTrailer = 0x1f1, 0x248, 0x24c, 4
	if len(image) < payloadLength+4 {
		return nil
	}
	start := (int(image[setupSectors])+1)*512 + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	end := start + int(binary.LittleEndian.Uint32(image[payloadLength:])) - sizeTrailer
	if start > end || end > len(image) {
		return nil
	}
	return image[start:end]
}

func unpackerFor(data []byte) string {
	switch {
	case bytes.HasPrefix(data, []byte("\xfd7zXZ")):
		return "xz"
	case bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		return "zstd"
	}
	return ""
}

// hasPVHEntry looks for the note that gives the entry point which QEMU needs.
func hasPVHEntry(vmlinux []byte) bool {
	const noteTypeAndName = "\x12\x00\x00\x00Xen\x00"
	file, err := elf.NewFile(bytes.NewReader(vmlinux))
	if err != nil {
		return false
	}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_NOTE {
			notes, _ := io.ReadAll(segment.Open())
			return bytes.Contains(notes, []byte(noteTypeAndName))
		}
	}
	return false
}
