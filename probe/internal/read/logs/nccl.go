package logs

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/joblog"
)

// process is a Process, and what it takes to tell the GPUs of one apart.
type process struct {
	*joblog.Process
	// key is its host and pid, as logged.
	key string
	// others are the further GPUs that the process drives, by their number in CUDA.
	others map[string]*joblog.Process
	// comm is the pointer of its largest communicator, as logged, and device that communicator's GPU.
	comm, device string
	// lines counts those that were worth parsing.
	lines int
}

// processAt returns the writer of the NCCL record whose mark is at a position, or nil.
func (s *scanner) processAt(line []byte, at int) *process {
	start, end := processBefore(line, at)
	if start == end {
		return nil
	}
	p := s.lastWriter
	if p == nil || p.key != string(line[start:end]) {
		p = s.processes[string(line[start:end])]
	}
	if p == nil && len(s.processes) < maxProcesses {
		by := speaker{Who: joblog.Nobody}
		by.readPrefixes(line, 0, start)
		by.readNCCLPrefix(line, at)
		p = &process{Process: &joblog.Process{Who: by.Who, Place: s.place}, key: string(line[start:end])}
		s.processes[p.key], s.Processes = p, append(s.Processes, p.Process)
		s.hear(by)
		s.aftermath = aftermath{} // The steps that follow may be this one's.
	}
	if p != nil {
		if p.Last.Source != s.place.Source || !s.sawInfo {
			s.sawInfo = true
			s.note("NCCL")
		}
		p.Last, s.lastWriter = s.place, p
	}
	return p
}

var (
	bootstrap    = pattern.New(`(?:Using (?:\[0\])?|OOB )([\w.@-]+):([0-9a-f.:]+)[<%&\\]`)
	listedNIC    = pattern.New(`\[\d+\]([\w.-]+):(\d+)/(IB|RoCE)`)
	setting      = pattern.New(`^(NCCL_\w+) set (?:by environment )?to (\S*)`)
	communicator = pattern.New(`comm (0x[0-9a-f]+) rank (\d+) n[rR]anks (\d+) (?:cudaDev (\d+) (?:nvmlDev \d+ )?(?:busId ([0-9a-f]+))?)?` +
		`(?:.*?- (Init START|Init COMPLETE|Destroy COMPLETE))?`)
)

// infoLines bounds the lines of one process that are parsed in full. A job may make thousands of communicators.
const infoLines = 256

// info takes a line of NCCL_DEBUG=INFO. Most logs are little else, so the usual ones must cost next to nothing.
func (s *scanner) info(line []byte, at int) {
	s.endWarning(line)
	if s.requeued && bytes.HasPrefix(line[at+len(infoMark):], []byte("Bootstrap")) {
		s.startAfresh()
	}
	p, message := s.processAt(line, at), line[at+len(infoMark):]
	if len(message) < len("comm 0x") || p == nil {
		return
	}
	switch string(message[:len("Ring")]) {
	case "Chan", "Ring":
		p.channel(after(message, 0))
	case "comm", "nccl":
		if bytes.Contains(message[:min(len(message), 40)], []byte("comm 0x")) {
			s.communicator(p, after(message, 0))
		}
	case "Boot", "NET/", "NCCL", "RCCL", "Usin", "NVLS", "Fail", "sock", "Conn":
		if p.lines++; p.lines < infoLines {
			s.setUp(p, line, at+len(infoMark))
		}
	}
}

func (p *process) channel(message []byte) {
	switch ends, way, _ := bytes.Cut(message, []byte(" via ")); {
	case bytes.HasPrefix(way, []byte("P2P")):
		p.PeerToPeer = true
	case bytes.HasPrefix(way, []byte("NET/")):
		network, rest, _ := bytes.Cut(way[len("NET/"):], []byte("/"))
		if p.Network == "" {
			p.Network = string(network)
		}
		nic := 0
		for i := 0; i < min(len(rest), 2) && rest[i] >= '0' && rest[i] <= '9'; i++ {
			nic = 10*nic + int(rest[i]-'0')
		}
		p.Used |= 1 << min(nic, 63)
		p.Direct = p.Direct || bytes.Contains(rest, []byte("GDRDMA"))
		p.notePeer(ends)
	}
}

// notePeer takes such as "Channel 00/0 : 1[0] -> 2[0] [receive]".
func (p *process) notePeer(ends []byte) {
	peers, mark := &p.SendsTo, byte('>')
	if bytes.HasSuffix(ends, []byte("[receive]")) {
		peers, mark = &p.ReceivesFrom, ':'
	}
	rank := 0
	for i := bytes.IndexByte(ends, mark) + 2; i < len(ends) && ends[i] >= '0' && ends[i] <= '9' && rank < maxProcesses; i++ {
		rank = 10*rank + int(ends[i]-'0')
	}
	if len(*peers) < 2 {
		*peers = lists.AddNew(*peers, rank)
	}
}

func (s *scanner) setUp(p *process, line []byte, at int) {
	message := strings.TrimSpace(string(after(line, at)))
	if found := bootstrap.First(message); found[0] != "" && (p.Address == "" || strings.HasPrefix(message, "Boot")) {
		p.Interface, p.Address = strings.Clone(found[1]), strings.Clone(found[2])
	}
	switch found := setting.First(message); {
	case found[0] != "":
		if p.Settings == nil {
			p.Settings = map[string]string{}
		}
		p.Settings[strings.Clone(found[1])] = envnames.Redact(found[1], strings.Clone(strings.TrimSuffix(found[2], ".")))
	case strings.HasPrefix(message, "NET/IB") && strings.Contains(message, "Using"):
		p.NICs = lists.Map(listedNIC.All(nicList(line[at:])), func(m pattern.Match) joblog.NIC {
			return joblog.NIC{Device: strings.Clone(m.Groups[1]), Port: m.Int(2), RoCE: m.Groups[3] == "RoCE"}
		})
		p.NICs = lists.AddNew(nil, p.NICs...)
	case strings.HasPrefix(message, "NET/IB : No device found"), strings.HasPrefix(message, "Failed to open libibverbs"):
		p.NoNIC = true
	case strings.HasPrefix(message, "Using network "):
		p.Network, _, _ = strings.Cut(message[len("Using network "):], " ")
	case strings.HasPrefix(message, "NVLS multicast support is available"):
		p.Multicast = true
	case strings.HasPrefix(message, "Connected all"):
		p.Stage = max(p.Stage, joblog.Running)
	case strings.Contains(message, "CCL version"):
		s.version(line, at)
	case strings.Contains(message, "wrong socket type") && len(line) < longLine:
		s.newEvent(joblog.OtherTransport, "NCCL", speakerAt(line, at), line, at)
	}
}

// communicator takes a process's rank from the first of its largest communicators. Smaller ones number their ranks anew.
func (s *scanner) communicator(p *process, message []byte) {
	if p.lines++; p.lines >= infoLines && !bytes.Contains(message, []byte(p.comm+" rank")) {
		return
	}
	found := communicator.First(string(message))
	pointer, rank, size, device := found[1], number(found[2]), number(found[3]), found[4]
	if size == 0 || size > maxProcesses || rank >= size || size < p.Size {
		return
	}
	gpu := p.Process
	switch {
	case size > p.Size:
		p.comm, p.Size, p.Rank, p.Stage, s.Size = strings.Clone(pointer), size, rank, 0, max(s.Size, size)
	case rank != p.Rank:
		if gpu = s.otherGPU(p, device, rank); gpu == nil {
			return
		}
	case pointer != p.comm:
		return
	}
	if gpu == p.Process && device != "" {
		p.device = strings.Clone(device)
	}
	if bus, err := strconv.ParseUint(found[5], 16, 64); err == nil {
		gpu.GPU = fmt.Sprintf("%04x:%02x:%02x.%x", bus>>20, bus>>12&0xff, bus>>4&0xff, bus&0xf)
	}
	stages := map[string]joblog.Stage{"Init START": joblog.Starting, "Init COMPLETE": joblog.Running, "Destroy COMPLETE": joblog.Left}
	gpu.Stage, gpu.Last = max(gpu.Stage, stages[found[6]]), s.place
}

// otherGPU returns the entry for a further GPU of one process, or nil if the line is of another communicator of its first.
func (s *scanner) otherGPU(p *process, device string, rank int) *joblog.Process {
	if p.others[device] == nil && device != "" && device != p.device && len(s.Processes) < maxProcesses {
		other := &joblog.Process{Who: joblog.Who{Host: p.Host, PID: p.PID, Rank: rank}, Place: s.place, Size: p.Size}
		if p.others == nil {
			p.others = map[string]*joblog.Process{}
		}
		p.others[strings.Clone(device)], s.Processes = other, append(s.Processes, other)
	}
	return p.others[device]
}

var versionNumber = pattern.New(`^[NR]CCL version (?:: )?(\d)\.(\d+)\.(\d+)`)

func (s *scanner) version(line []byte, at int) {
	const most = 8
	if s.requeued && bytes.Contains(line[at:], []byte("+cuda")) { // PyTorch's errors name the release too, without that.
		s.startAfresh()
	}
	text := line[at:min(len(line), at+len("NCCL version : 2.30.100"))]
	if bytes.Equal(text, s.lastVersion) {
		return
	}
	s.lastVersion = append(s.lastVersion[:0], text...)
	if found := versionNumber.First(string(text)); found[0] != "" && len(s.Versions) < most {
		s.Versions = lists.AddNew(s.Versions, joblog.Version{number(found[1]), number(found[2]), number(found[3])})
		s.note("NCCL")
	}
}

// nicList returns a list of NICs, which may be longer than other messages.
func nicList(message []byte) string {
	list, _, _ := bytes.Cut(message[:min(len(message), 4096)], []byte(";"))
	return string(list)
}
