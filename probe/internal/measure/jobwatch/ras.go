package jobwatch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/read/guardfs"
	"fabricprobe/probe/internal/read/proc"
	"fabricprobe/probe/internal/read/running"
)

const (
	defaultRASPort = 28028
	// rasWait allows for the two legs of a query that a stopped rank holds up.
	rasWait, rasTimeoutSeconds = 8 * time.Second, 1
	maxRASBytes                = 8 << 20
)

var (
	versionOfFile  = pattern.New(`^libnccl\.so\.(\d)\.(\d+)\.(\d+)`)
	versionOfWheel = pattern.New(`-(\d)\.(\d+)\.(\d+)[^/]*$`)
)

// loadedNCCL goes by the library's name, or by that of the Python package which it came in.
func loadedNCCL(p *running.Process) (version joblog.Version) {
	library, found := lists.Find(p.Code(), func(m proc.Mapping) bool { return strings.HasPrefix(m.File, "libnccl.so") })
	if !found {
		return version
	}
	parts := versionOfFile.First(library.File)
	if packages, inWheel := strings.CutSuffix(library.Folder, "/nvidia/nccl/lib"); inWheel {
		files := guardfs.New(context.Background(), os.DirFS("/"+p.Path("root")), fileWait)
		if wheels, _ := fs.Glob(files, packages[1:]+"/nvidia_nccl*.dist-info"); len(wheels) == 1 {
			parts = versionOfWheel.First(wheels[0])
		}
	}
	for i := range version {
		version[i], _ = strconv.Atoi(parts[i+1])
	}
	return version
}

// rasListener returns the address at which one of the job's own ranks takes queries, or "".
// Processes can share that port, and any of them may then answer, so all that listen on it must be the job's, and able to answer.
func rasListener(job *running.Job, sockets map[string]*netlink.InetDiagTCPInfoResp) string {
	for _, member := range job.Members {
		port, given := defaultRASPort, member.Getenv("NCCL_RAS_ADDR")
		if given != "" {
			port, _ = strconv.Atoi(given[strings.LastIndexByte(given, ':')+1:])
		}
		address, strangers := "", false
		for file, socket := range sockets {
			if s := socket.InetDiagMsg; s.State == netlink.TCP_LISTEN && int(s.ID.SourcePort) == port {
				i := slices.IndexFunc(job.Members, func(p *running.Process) bool { return slices.Contains(p.Files, file) })
				if strangers = strangers || i < 0; i >= 0 && !job.Ranks[i].Stopped {
					address = net.JoinHostPort(s.ID.Source.String(), strconv.Itoa(port))
				}
			}
		}
		if address != "" && !strangers {
			return address
		}
	}
	return ""
}

// askRAS returns NCCL's account of the job. Counts that differ prove something only if they stay so, which takes a second query.
func askRAS(ctx context.Context, job *running.Job) (reply []byte, err error) {
	address := rasListener(job, readSockets())
	if address == "" {
		return nil, errors.New("no rank of the job has a listener for RAS to itself")
	}
	first, err := queryRAS(ctx, address)
	if err != nil || !bytes.Contains(first, []byte("MISMATCH")) {
		return first, err
	}
	time.Sleep(time.Second)
	second, err := queryRAS(ctx, address)
	if counts := operationCounts(); err == nil && slices.EqualFunc(counts.FindAll(first, -1), counts.FindAll(second, -1), bytes.Equal) {
		return second, nil
	}
	head, _, _ := bytes.Cut(first, []byte("Warnings"))
	return head, err
}

var operationCounts = pattern.New(`up to operation \d+`)

func queryRAS(ctx context.Context, address string) ([]byte, error) {
	conn, err := (&net.Dialer{Timeout: rasWait}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(rasWait))
	if _, err := fmt.Fprintf(conn, "TIMEOUT %d\nVERBOSE STATUS\n", rasTimeoutSeconds); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(conn, maxRASBytes))
}
