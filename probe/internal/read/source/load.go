// Package source turns the running machine, or any form of capture, into the facts of a node.
package source

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"fabricprobe/internal/savedfile"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// Stdin is the name that stands for standard input.
const Stdin = "-"

// MaxTextBytes bounds lspci output and snapshots.
const MaxTextBytes = pcie.MaxTextBytes

// sniffBytes covers a tar header, and a text's first lines.
const sniffBytes = 4096

var errTextTooLarge = fmt.Errorf("larger than the limit of %d MiB for text and snapshots", MaxTextBytes>>20)

// refusedKinds are what people send that we cannot read, by their first bytes.
var refusedKinds = []struct{ magic, kind, advice string }{
	{"\xfd7zXZ\x00", "an xz file", "pipe it in with `xz -dc FILE |` and give - as the source"},
	{"\x28\xb5\x2f\xfd", "a zstd file", "pipe it in with `zstd -dc FILE |` and give - as the source"},
	{"\x04\x22\x4d\x18", "an lz4 file", "pipe it in with `lz4 -dc FILE |` and give - as the source"},
	{"PK\x03\x04", "a zip archive", "unpack it and give the folder or file inside"},
	{"7z\xbc\xaf\x27\x1c", "a 7z archive", "unpack it and give the folder or file inside"},
	{"Rar!", "a RAR archive", "unpack it and give the folder or file inside"},
	{"\x7fELF", "a program", wantedForms},
	{"%PDF", "a PDF document", wantedForms},
	{"\x89PNG", "a picture", wantedForms},
	{"\xff\xd8\xff", "a picture", wantedForms},
}

const wantedForms = "give a snapshot, a folder or tar archive that holds sys/, or the output of `sudo lspci -vvv`"

// CheckStdinOnce refuses sources that name standard input twice.
func CheckStdinOnce(names ...string) error {
	if first := slices.Index(names, Stdin); first >= 0 && slices.Contains(names[first+1:], Stdin) {
		return errors.New("standard input (-) can be only one of the sources")
	}
	return nil
}

// Load reads a source, which it recognises by content: a snapshot, a folder or tar archive that
// holds sys/, or lspci output. A file may be compressed with gzip or bzip2.
func Load(ctx context.Context, name string) (*facts.Node, error) {
	label := name
	if name == Stdin {
		label = "standard input"
	}
	node, err := load(ctx, name)
	if err != nil {
		if onPath, ok := errors.AsType[*fs.PathError](err); ok && onPath.Path == name {
			err = onPath.Err
		}
		return nil, fmt.Errorf("%s: %w", label, err)
	}
	node.Label = label
	return node, nil
}

func load(ctx context.Context, name string) (*facts.Node, error) {
	if name == Stdin {
		return Decode(ctx, os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return loadFolder(ctx, name)
	}
	return Decode(ctx, file)
}

// Decode reads any source but a folder from a stream.
func Decode(ctx context.Context, from io.Reader) (*facts.Node, error) {
	ended := func() error { return context.Cause(ctx) }
	raw := bufio.NewReaderSize(contextReader{ended, from}, sniffBytes)
	stream, err := decompress(raw)
	if err != nil {
		return nil, err
	}
	head, err := stream.Peek(sniffBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, explainCut(err)
	}
	if isTar(head) {
		return loadArchive(ctx, contextReader{ended, stream})
	}
	if err := refuseBinary(head); err != nil {
		return nil, err
	}
	size := int64(0)
	if stream == raw {
		size = sizeOf(from)
	}
	text, err := readAllText(stream, size)
	if err != nil {
		return nil, err
	}
	return decodeText(text)
}

// sizeOf returns a regular file's size, and 0 for any other stream.
func sizeOf(stream io.Reader) int64 {
	if file, ok := stream.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return info.Size()
		}
	}
	return 0
}

// readAllText uses the size, if it is known, to refuse at once and to allocate once.
func readAllText(stream io.Reader, size int64) (text []byte, err error) {
	if size > MaxTextBytes {
		return nil, errTextTooLarge
	}
	limited := io.LimitReader(stream, MaxTextBytes+1)
	if size == 0 {
		text, err = io.ReadAll(limited)
	} else {
		buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		_, err = buffer.ReadFrom(limited)
		text = buffer.Bytes()
	}
	if len(text) > MaxTextBytes {
		return nil, errTextTooLarge
	}
	return text, explainCut(err)
}

func decompress(stream *bufio.Reader) (*bufio.Reader, error) {
	magic, _ := stream.Peek(len("BZh"))
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		unzipped, err := gzip.NewReader(stream)
		if err != nil {
			return nil, explainCut(err)
		}
		return bufio.NewReaderSize(unzipped, sniffBytes), nil
	case string(magic) == "BZh":
		return bufio.NewReaderSize(bzip2.NewReader(stream), sniffBytes), nil
	}
	return stream, nil
}

func explainCut(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the compressed file is cut short")
	}
	return err
}

func isTar(head []byte) bool {
	const magicOffset = 257
	return len(head) > magicOffset && bytes.HasPrefix(head[magicOffset:], []byte("ustar")) && bytes.IndexByte(head[:magicOffset], 0) >= 0
}

func refuseBinary(head []byte) error {
	for _, refused := range refusedKinds {
		if bytes.HasPrefix(head, []byte(refused.magic)) {
			return fmt.Errorf("this is %s: %s", refused.kind, refused.advice)
		}
	}
	if bytes.IndexByte(head, 0) >= 0 && !isUTF16(head) {
		return errors.New("this is binary data of no known kind: " + wantedForms)
	}
	return nil
}

func decodeText(text []byte) (*facts.Node, error) {
	text = toUTF8(text)
	trimmed := bytes.TrimSpace(text)
	if len(trimmed) == 0 {
		return nil, errors.New("it is empty")
	}
	if err := savedfile.Refuse(trimmed, savedfile.Snapshot); err != nil {
		return nil, err
	}
	if trimmed[0] == '{' {
		return DecodeSnapshot(trimmed)
	}
	inventory, err := pcie.ParseLspci(text)
	if errors.Is(err, pcie.ErrNotLspci) {
		return nil, fmt.Errorf("this is %s: %s", textKind(trimmed), wantedForms)
	}
	if err != nil {
		return nil, err
	}
	node := &facts.Node{Origin: facts.Lspci, RDMAUnread: "lspci output says nothing of RDMA ports"}
	setPCI(node, inventory)
	return node, nil
}

// textKind names the output of other tools that describe a node.
func textKind(text []byte) string {
	head := string(text[:min(len(text), sniffBytes)])
	has := func(marks ...string) bool {
		for _, mark := range marks {
			if !strings.Contains(head, mark) {
				return false
			}
		}
		return true
	}
	switch {
	case has("<system", "version="):
		return "an NCCL topology file"
	case has("<topology"):
		return "hwloc XML"
	case has("GPU0", "CPU Affinity"):
		return "the output of nvidia-smi topo"
	case has("NVIDIA-SMI"):
		return "the output of nvidia-smi"
	case has("available:", "node 0"):
		return "the output of numactl"
	case has("Machine (", "L#"):
		return "the output of lstopo"
	case has("hca_id:"):
		return "the output of ibv_devinfo"
	case has("CA '", "CA type"):
		return "the output of ibstat"
	}
	return "text of no known kind"
}

// contextReader ends a long read, such as of a compressed archive, once the context has.
type contextReader struct {
	ended func() error
	io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ended(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
