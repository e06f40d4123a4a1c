package jobwatch

import (
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"
	"sort"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/watched"
	"fabricprobe/probe/internal/read/proc"
)

// A rank that waits for another spins, and so looks just like one that computes. Where its instructions are tells them apart.
// The kernel's profiler notes that at a timer's ticks. It reads nothing else of the process, and does not hold it up.
const (
	samplesEach    = 2000
	sampledThreads = 4
	// A sample is a header and an address. The buffer's first page says how much of the rest is filled.
	sampleBytes, bufferBytes, headOffset = 16, 64 << 10, 1024
)

var (
	communicating = pattern.New(`^(mca_|lib(mpi|open-pal|open-rte|pmix|event_|uc[cmpst][._]|ibverbs|mlx\d|.*-rdmav|fabric|psm|efa|hcoll|` +
		`[nr]ccl|nvshmem|gdrapi|cuda(rt)?\.|nvidia-|amdhip|hsa-))`)
	anyones = pattern.New(`^(ld-|lib(c|pthread|rt|dl|gcc_s|stdc\+\+|[gi]?omp\d?|numa)[.-])`)
)

// profiler samples one thread.
type profiler struct {
	fd     int
	buffer []byte
}

func startProfiler(tid int, window time.Duration) (*profiler, error) {
	attributes := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_CPU_CLOCK, Size: unix.PERF_ATTR_SIZE_VER1,
		Sample: uint64(max(window/samplesEach, time.Millisecond)), Sample_type: unix.PERF_SAMPLE_IP,
		Bits: unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
	}
	fd, err := unix.PerfEventOpen(&attributes, tid, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	buffer, err := unix.Mmap(fd, 0, os.Getpagesize()+bufferBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &profiler{fd, buffer}, nil
}

// stop returns the addresses that were sampled.
func (p *profiler) stop() (addresses []uint64) {
	defer unix.Close(p.fd)
	defer func() { _ = unix.Munmap(p.buffer) }()
	_ = unix.IoctlSetInt(p.fd, unix.PERF_EVENT_IOC_DISABLE, 0)
	records := p.buffer[os.Getpagesize():][:min(binary.NativeEndian.Uint64(p.buffer[headOffset:]), bufferBytes)]
	for len(records) >= sampleBytes {
		if binary.NativeEndian.Uint32(records) == unix.PERF_RECORD_SAMPLE {
			addresses = append(addresses, binary.NativeEndian.Uint64(records[8:]))
		}
		records = records[min(max(int(binary.NativeEndian.Uint16(records[6:])), 8), len(records)):]
	}
	return addresses
}

// sortSamples counts them by whose code they are in. code is in order of address.
func sortSamples(profile *watched.Profile, addresses []uint64, code []proc.Mapping) {
	if len(code) == 0 {
		return
	}
	byFile := map[string]int{}
	for _, address := range addresses {
		if i := sort.Search(len(code), func(i int) bool { return code[i].End > address }); i < len(code) && code[i].Start <= address {
			byFile[code[i].File]++
		}
	}
	profile.Samples = len(addresses)
	for _, file := range slices.Sorted(maps.Keys(byFile)) {
		switch count := byFile[file]; {
		case communicating.In(file):
			if profile.Communicating += count; count > byFile[profile.Library] {
				profile.Library = file
			}
		case !anyones.In(file):
			profile.Own += count
		}
	}
	profile.Library, _, _ = strings.Cut(profile.Library, ".so")
}
