// Package evidence reads whatever a user has of a job: logs, dumps, pasted output and snapshots, in files, folders and archives.
package evidence

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/atomicfile"
	"fabricprobe/internal/decode"
	"fabricprobe/internal/formats"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/rdma"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/logs"
	"fabricprobe/probe/internal/read/pasted"
	"fabricprobe/probe/internal/read/source"
)

// The limits on the input.
const (
	maxFiles = 100_000
	maxDepth = 16
	// A compressed file may unpack to freeBytes, and beyond that to maxRatio times its size.
	freeBytes, maxRatio = 64 << 20, 300
)

// Evidence is all that was read.
type Evidence struct {
	Log   *joblog.Log
	Nodes []*facts.Node
	// Live is set if the nodes were read because the job ran there.
	Live bool
	// Watched is what was seen of running jobs, of which only SlurmJob's count if it is among them.
	Watched  []*watched.Node
	SlurmJob string
	// StillFor is how long they had stood still before.
	StillFor time.Duration
	// Skipped says of each file in which nothing was recognised why that is.
	Skipped []string
}

type gatherer struct {
	*logs.Reader
	sheets    []pasted.Sheet
	nodes     []*facts.Node
	skipped   []string
	files     int
	inArchive bool
	saved     []*Evidence
}

// Read takes paths, of which "-" is standard input. It fails only if one cannot be opened, or if nothing at all is recognised.
func Read(ctx context.Context, paths []string) (*Evidence, error) {
	g := &gatherer{Reader: logs.NewReader()}
	for _, path := range paths {
		if err := g.readPath(ctx, path); err != nil {
			return nil, err
		}
	}
	return g.finish()
}

// ReadStream is Read for one text that has no path.
func ReadStream(ctx context.Context, name string, from io.Reader) (*Evidence, error) {
	g := &gatherer{Reader: logs.NewReader()}
	g.readFile(ctx, name, "", from)
	return g.finish()
}

// ErrNothingKnown says that the input holds nothing that can be read.
var ErrNothingKnown = errors.New("nothing was recognised")

func (g *gatherer) finish() (*Evidence, error) {
	if len(g.Read) == 0 {
		reasons := slices.Concat(g.Unread, g.skipped, []string{"there is no file"})
		return nil, fmt.Errorf("%w: %s", ErrNothingKnown, strings.Join(reasons[:max(1, min(len(reasons)-1, 3))], "; "))
	}
	found := &Evidence{Log: g.Finish(), Nodes: facts.MergeByHost(g.nodes, pasted.Nodes(g.sheets)), Skipped: g.skipped}
	for _, saved := range g.saved {
		found.Log, found.Nodes = joblog.Join(found.Log, saved.Log), append(found.Nodes, saved.Nodes...)
		found.Live = found.Live || saved.Live
		found.Watched, found.SlurmJob, found.StillFor = append(found.Watched, saved.Watched...), saved.SlurmJob, saved.StillFor
	}
	return found, nil
}

func (g *gatherer) readPath(ctx context.Context, path string) error {
	if path == source.Stdin {
		g.readFile(ctx, "standard input", "", os.Stdin)
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		g.readFolder(ctx, path, 0)
	} else {
		g.readFile(ctx, path, path, file)
	}
	return nil
}

// readFolder follows links to files, and none to folders.
func (g *gatherer) readFolder(ctx context.Context, folder string, depth int) {
	if info, err := os.Stat(filepath.Join(folder, "sys")); err == nil && info.IsDir() && g.readCapture(ctx, folder) {
		return
	}
	entries, err := os.ReadDir(folder)
	if err != nil {
		g.Unread = append(g.Unread, err.Error())
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return rdma.CompareNames(a.Name(), b.Name()) })
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		switch info, err := os.Stat(path); {
		case isClutter(entry.Name()):
		case !g.mayRead(ctx, path):
			return
		case entry.IsDir() && depth < maxDepth:
			g.readFolder(ctx, path, depth+1)
		case entry.IsDir():
			g.Unread = append(g.Unread, fmt.Sprintf("%s: it is deeper than the limit of %d folders", path, maxDepth))
		case err != nil:
			g.skipped = append(g.skipped, path+": its link leads nowhere, or in a loop")
		case !info.Mode().IsRegular():
			g.skipped = append(g.skipped, path+": it is no regular file")
		default:
			atomicfile.Protect(info, "one of the files that are read")
			if err := g.readPath(ctx, path); err != nil {
				g.Unread = append(g.Unread, err.Error())
			}
		}
	}
}

func isClutter(name string) bool {
	return name == ".git" || name == "__MACOSX" || strings.HasPrefix(name, "._")
}

// mayRead counts a file, and says once why no more are read.
func (g *gatherer) mayRead(ctx context.Context, name string) bool {
	if g.files++; g.files == maxFiles+1 {
		g.Unread = append(g.Unread, fmt.Sprintf("%s and what follows: there are more than the limit of %d files", name, maxFiles))
	} else if ctx.Err() != nil && g.files <= maxFiles {
		g.Unread, g.files = append(g.Unread, fmt.Sprintf("%s and what follows: %v", name, context.Cause(ctx))), maxFiles+1
	}
	return g.files <= maxFiles
}

func (g *gatherer) readCapture(ctx context.Context, path string) bool {
	node, err := source.Load(ctx, path)
	if err == nil {
		g.nodes = append(g.nodes, node)
		g.Note(path, "capture of a node")
	}
	return err == nil
}

// readFile takes a stream. path is empty if it cannot be opened a second time.
func (g *gatherer) readFile(ctx context.Context, name, path string, from io.Reader) {
	read, packed := len(g.Read), &counter{Reader: from}
	content, head, err := formats.Unpack(ctx, packed)
	content = &bombGuard{counter{Reader: content}, packed}
	switch {
	case err != nil:
	case source.IsTar(head):
		err = g.readArchive(ctx, name, path, content)
	case logs.IsPickle(head):
		err = g.readDump(name, content)
	case isSaved(head):
		err = g.readSaved(name, decode.Text(content))
	case formats.Snapshot.Matches(bytes.TrimPrefix(head, []byte("\ufeff"))):
		err = g.readSnapshot(ctx, name, content)
	default:
		// A crash can leave a hole of zeros in a log.
		if err := formats.NotText(head); err != nil && !bytes.Contains(head, []byte(" NCCL ")) {
			g.skipped = append(g.skipped, name+": "+err.Error())
			return
		}
		err = g.readText(name, decode.Text(content))
	}
	switch {
	case err != nil:
		g.Unread = append(g.Unread, name+": "+err.Error())
	case len(head) == 0:
		g.skipped = append(g.skipped, name+": it is empty")
	case len(g.Read) == read:
		g.skipped = append(g.skipped, name+": it holds no message or table of a known kind")
	}
}

func (g *gatherer) readDump(name string, content io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(content, logs.MaxDump+1))
	if len(data) > logs.MaxDump {
		return fmt.Errorf("the pickle is larger than the limit of %d MiB", logs.MaxDump>>20)
	}
	return cmp.Or(err, g.ReadDump(name, data))
}

func (g *gatherer) readSnapshot(ctx context.Context, name string, content io.Reader) error {
	node, err := source.Decode(ctx, content)
	if err == nil {
		node.Label, g.nodes = name, append(g.nodes, node)
		g.Note(name, "snapshot")
	}
	return err
}

// readArchive takes each file in turn, and no archive inside another.
func (g *gatherer) readArchive(ctx context.Context, name, path string, content io.Reader) error {
	if g.inArchive {
		return errors.New("an archive inside another is not read")
	}
	g.inArchive = true
	defer func() { g.inArchive = false }()
	for archive := tar.NewReader(content); ; {
		switch header, err := archive.Next(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("the archive is damaged or cut short: %w", err)
		case source.IsCaptured(header.Name) && path != "" && g.readCapture(ctx, path):
			return nil
		case source.IsCaptured(header.Name):
			path = ""
		case !g.mayRead(ctx, name):
			return nil
		case header.Typeflag == tar.TypeReg && !isClutter(filepath.Base(header.Name)):
			g.readFile(ctx, name+"/"+filepath.Clean(header.Name), "", archive)
		}
	}
}

type counter struct {
	io.Reader
	bytes int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.bytes += int64(n)
	return n, err
}

// bombGuard ends a file that unpacks to far more than any log does.
type bombGuard struct {
	unpacked counter
	packed   *counter
}

func (b *bombGuard) Read(p []byte) (int, error) {
	if b.unpacked.bytes > max(freeBytes, maxRatio*b.packed.bytes) {
		return 0, fmt.Errorf("it unpacks to more than the limit of %d times its size", maxRatio)
	}
	return b.unpacked.Read(p)
}
