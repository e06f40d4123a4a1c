package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"fabricprobe/internal/formats"
	"fabricprobe/internal/lists"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/read/guardfs"
	"fabricprobe/probe/internal/read/kmsg"
	"fabricprobe/probe/internal/read/tarfs"
)

// maxTopFolders is how far below its top a capture may keep sys/.
const maxTopFolders = 4

// sosLspci is where a sosreport keeps the output of lspci. Its sys/ has no config space.
const sosLspci = "sos_commands/pci/lspci_-nnvv"

// sosDmesg is where it keeps the kernel log.
const sosDmesg = "sos_commands/kernel/dmesg"

var archiveLimits = tarfs.Limits{Entries: 1_000_000, Unpacked: 4 << 30, Kept: 512 << 20, Keep: worthKeeping}

var errNoSys = errors.New("it holds no sys/ folder: " + wantedForms)

func worthKeeping(name string, size int64) bool {
	if strings.HasSuffix(name, sosLspci) || strings.HasSuffix(name, sosDmesg) {
		return size <= MaxTextBytes
	}
	parts := strings.SplitN(name, "/", maxTopFolders+2)
	wanted := func(part string) bool { return part == "sys" || part == "proc" || part == "etc" }
	return size <= guardfs.MaxFileSize && (slices.ContainsFunc(parts, wanted) || path.Base(name) == "hostname")
}

const archiveName = "a tar archive"

var _ = addFormat(nodeFormat{
	Format: formats.Format{Name: archiveName, Stage: formats.Binary, Matches: IsTar}, provides: facts.AllParts, parse: loadArchive,
})

// IsTar reports whether a file starts as a tar archive does.
func IsTar(head []byte) bool {
	const magicOffset = 257
	return len(head) > magicOffset && bytes.HasPrefix(head[magicOffset:], []byte("ustar")) && bytes.IndexByte(head[:magicOffset], 0) >= 0
}

func loadArchive(ctx context.Context, file formats.File) (*facts.Node, error) {
	tree, err := tarfs.Load(file.Stream, archiveLimits)
	if err != nil {
		return nil, err
	}
	top, err := findTop(tree)
	if err != nil {
		return nil, err
	}
	for _, name := range top {
		inner, entered := tree.Enter(name)
		if !entered {
			return nil, errNoSys
		}
		tree = inner
	}
	return readCapture(ctx, tree, facts.Source{Name: file.Name, Format: archiveName})
}

// loadFolder opens the folder as a root, which no link can leave.
func loadFolder(ctx context.Context, name string) (*facts.Node, error) {
	root, err := os.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	top, err := findTop(root.FS())
	if err != nil {
		return nil, err
	}
	inner, err := root.OpenRoot(path.Join(".", path.Join(top...)))
	if err != nil {
		return nil, err
	}
	defer inner.Close()

	// The folder may be a live /, or hold a named pipe.
	guard := guardfs.New(ctx, inner.FS(), fileWait(ctx))
	node, err := readCapture(ctx, guard, facts.Source{Name: name, Format: "a folder"})
	if err != nil {
		return nil, err
	}
	noteAbandoned(ctx, node, guard)
	return node, nil
}

// findTop returns the lone folders that lead to the one that holds sys/.
func findTop(fsys fs.FS) ([]string, error) {
	var top []string
	for range maxTopFolders + 1 {
		entries, err := fs.ReadDir(fsys, path.Join(".", path.Join(top...)))
		if err != nil {
			return nil, err
		}
		isFolder := func(entry fs.DirEntry) bool { return entry.IsDir() && entry.Name() != "__MACOSX" }
		folders := lists.Map(lists.Filter(entries, isFolder), fs.DirEntry.Name)
		if slices.Contains(folders, "sys") {
			return top, nil
		}
		if len(folders) != 1 {
			break
		}
		top = append(top, folders[0])
	}
	return nil, errNoSys
}

// readCapture reads a copy of a machine's sys/ and proc/.
func readCapture(ctx context.Context, fsys fs.FS, source facts.Source) (*facts.Node, error) {
	if !slices.ContainsFunc([]string{"sys/bus", "sys/class", "sys/devices"}, func(dir string) bool { return exists(fsys, dir) }) {
		return nil, cmp.Or(context.Cause(ctx), errors.New("its sys/ has no bus/, class/ or devices/"))
	}
	copied := unpadded{fsys}
	node := gather(ctx, copied, copied, nil)
	if node.RDMAUnread == "" && !exists(fsys, "sys/class/infiniband") {
		node.RDMAUnread = "the capture has no sys/class/infiniband"
	}
	portless := !slices.ContainsFunc(node.RDMA, func(d rdma.Device) bool { return len(d.Ports) > 0 || d.ControlOnly || d.Unread != "" })
	if len(node.RDMA) > 0 && portless {
		node.RDMAUnread = "the capture names the RDMA devices, but lacks their ports"
	}
	node.Access = readAccess(copied, node.RDMA, nil)
	node.KernelLog = readSosDmesg(fsys, source.Name)
	node = node.From(source, facts.AllParts)
	if !slices.ContainsFunc(node.PCI.Functions, func(f pcie.Function) bool { return f.Extent == pcie.Full }) {
		if listing, err := readSosLspci(ctx, fsys, source.Name); err == nil {
			node = facts.Merge(listing, node)
		}
	}
	node.Origin = facts.Sysfs
	return node, nil
}

func readSosLspci(ctx context.Context, fsys fs.FS, captureName string) (*facts.Node, error) {
	file, err := fsys.Open(sosLspci)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, MaxTextBytes))
	if err != nil {
		return nil, err
	}
	return readPasted(ctx, formats.File{Name: path.Join(captureName, sosLspci), Text: text})
}

func readSosDmesg(fsys fs.FS, captureName string) kernlog.Log {
	file, err := fsys.Open(sosDmesg)
	if err != nil {
		return kernlog.Log{}
	}
	defer file.Close()
	parser := kmsg.Parser{Source: path.Join(captureName, sosDmesg)}
	if err := parser.Scan(io.LimitReader(file, MaxTextBytes)); err != nil {
		return kernlog.Log{Unread: err.Error()}
	}
	return parser.Log()
}

// unpadded undoes what tar does to sysfs: every file claims a size that it does not have, and is
// padded to it with zeros.
type unpadded struct{ fs.FS }

func (u unpadded) ReadDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(u.FS, name) }
func (u unpadded) ReadLink(name string) (string, error)       { return fs.ReadLink(u.FS, name) }
func (u unpadded) Lstat(name string) (fs.FileInfo, error)     { return fs.Lstat(u.FS, name) }
func (u unpadded) Stat(name string) (fs.FileInfo, error)      { return fs.Stat(u.FS, name) }

func (u unpadded) ReadFile(name string) ([]byte, error) {
	data, err := fs.ReadFile(u.FS, name)
	if path.Base(name) != "config" {
		return bytes.TrimRight(data, "\x00"), err
	}
	// Without root only the header is real, and its padding would read as "no ACS here".
	const header, status, hasCapabilities = 64, 6, 0x10
	if len(data) > header && data[status]&hasCapabilities != 0 && len(bytes.TrimRight(data, "\x00")) <= header {
		data = data[:header]
	}
	return data, err
}

func (u unpadded) Open(name string) (fs.File, error) {
	data, err := u.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err != nil { // a directory, or too large to be an attribute
		return u.FS.Open(name)
	}
	return &unpaddedFile{Reader: bytes.NewReader(data), stat: func() (fs.FileInfo, error) { return u.Stat(name) }}, nil
}

type unpaddedFile struct {
	*bytes.Reader
	stat func() (fs.FileInfo, error)
}

func (f *unpaddedFile) Stat() (fs.FileInfo, error) { return f.stat() }
func (f *unpaddedFile) Close() error               { return nil }

// IsCaptured reports whether a file of an archive is one that a machine's facts are read from.
func IsCaptured(name string) bool {
	parts := strings.SplitN(name, "/", maxTopFolders+2)
	return slices.Contains(parts[:len(parts)-1], "sys") || strings.HasSuffix(name, sosLspci) || strings.HasSuffix(name, sosDmesg)
}
