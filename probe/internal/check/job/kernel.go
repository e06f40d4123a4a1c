package jobcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	hostcheck "fabricprobe/probe/internal/check/host"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/kernlog"
)

// The check that ties what a node's kernel logged to the rank that it ended.
var _ = Job.Add(jobCheck{
	Order: 3, Run: (*view).kernelLogs,
	Rules: check.Rules{gpucheck.Xid, hostcheck.OOMKill, rdmacheck.Firmware, rdmacheck.Cable, gpucheck.IBGDA},
})

// scene is one node beside the job. host is empty if nothing says which of the job's nodes it is.
type scene struct {
	*view
	node *facts.Node
	host string
}

// joinedRule is a node's rule whose finding a claim here has replaced.
type joinedRule struct {
	node *facts.Node
	rule string
}

func (v *view) kernelLogs() {
	scenes := lists.Map(v.LogNodes, func(node *facts.Node) scene { return scene{v, node, v.hostOf(node)} })
	joins := []func(scene){scene.oomKills, scene.faultsOfGPUs, scene.faultsOfNICs, scene.faultsOfPrograms, scene.driverOptions}
	switch {
	case v.noLog():
		joins = []func(scene){scene.alone}
	case v.finished:
		return
	}
	for _, join := range joins {
		for _, s := range scenes {
			join(s)
		}
	}
}

var pathWords = pattern.New(`[a-zA-Z0-9]+(?:-[a-zA-Z0-9]+)*`)

// hostOf goes by the node's name, else by its file's, as in node3/dmesg.txt or dmesg-node3.txt.
func (v *view) hostOf(node *facts.Node) string {
	if name, _, _ := strings.Cut(node.Name, "."); name != "" {
		return name
	}
	for _, source := range node.Sources[facts.PartKernelLog] {
		for _, word := range slices.Backward(pathWords.All(source.Name)) {
			named := lists.Filter(v.hosts, func(host string) bool { return strings.Contains("-"+word.Groups[0]+"-", "-"+host+"-") })
			if len(named) > 0 {
				return slices.MaxFunc(named, func(a, b string) int { return len(a) - len(b) })
			}
		}
	}
	if len(v.hosts) == 1 {
		return v.hosts[0]
	}
	return ""
}

// mayHost reports whether a process may have run on this node.
func (s scene) mayHost(who joblog.Who) bool {
	return s.host == "" || who.Host == "" || who.Host == s.host
}

// timing is how a line's time fits the job's failure.
type timing int

const (
	onOtherDay timing = iota
	atOtherTime
	untimed
	atFailure
)

// timingOf allows for a timeout that ran its course, and for a log in a zone that is whole hours away.
func (s scene) timingOf(moments ...kernlog.Moment) timing {
	const longestTimeout, usualTimeout, skew = 32 * time.Minute, 11 * time.Minute, 2 * time.Minute
	best, compared := onOtherDay, false
	dated, hasDate := lists.Find(s.faults, func(e *joblog.Event) bool { return e.Day != 0 })
	for _, at := range lists.Filter(moments, func(at kernlog.Moment) bool { return !at.Clock.IsZero() }) {
		hour, minute, second := at.Clock.Clock()
		logged := &joblog.Event{Clock: new(time.Duration(hour*3600+minute*60+second) * time.Second)}
		for _, fault := range s.faults {
			after, known := fault.Since(logged)
			switch compared = compared || known; {
			case !known || hasDate && daysApart(cmp.Or(fault.Day, dated.Day), joblog.DayOf(at.Clock)) > 1:
			case -skew <= after && after <= longestTimeout:
				return atFailure
			case (after+skew+24*time.Hour)%time.Hour <= usualTimeout+skew:
				best = untimed
			default:
				best = max(best, atOtherTime)
			}
		}
	}
	if !compared {
		return untimed
	}
	return best
}

func daysApart(a, b int) int {
	const year = 366
	return min((a-b+year)%year, (b-a+year)%year)
}

// withPID returns the job's process that a line names. A worker that a rank started counts as that rank.
func (s scene) withPID(victim kernlog.Process) (who joblog.Who, found bool) {
	matches := func(who joblog.Who) bool { return who.PID == victim.PID && s.mayHost(who) }
	if p, found := lists.Find(s.Processes, func(p *joblog.Process) bool { return matches(p.Who) }); found {
		return p.Who, true
	}
	worker := fmt.Sprintf("(pid %d)", victim.PID)
	if e, found := lists.Find(s.Events, func(e *joblog.Event) bool {
		return matches(e.Who) || s.mayHost(e.Who) && strings.Contains(e.Text, worker)
	}); found {
		return e.Who, true
	}
	return joblog.Nobody, false
}

// victimOf returns the first of an event's processes that is the job's. Where the time does not fit, a process only shares a number
// with one of an earlier boot, or with a rank that lived to complain of another.
func (s scene) victimOf(e kernlog.Event) (victim kernlog.Process, who joblog.Who, found bool) {
	for _, victim := range e.Processes {
		who, found := s.withPID(victim)
		if found && (s.timingOf(victim.At) > atOtherTime || e.Ended == "" && s.spoke[identity(who)] == nil) {
			return victim, who, true
		}
	}
	return victim, joblog.Nobody, false
}

// sureOfPID allows for a number that was used again.
func (s scene) sureOfPID(victim kernlog.Process) probe.Confidence {
	return sureIf(s.timingOf(victim.At) > atOtherTime)
}

func (s scene) join(rule check.Rule, confidence probe.Confidence, who joblog.Who, format string, args ...any) *draft {
	who.Host = cmp.Or(who.Host, s.host)
	s.joined = append(s.joined, joinedRule{s.node, rule.Name})
	d := propose(rule, joined, confidence, who, format, args...)
	if confidence != probe.Shown {
		d.settle(who.Host, probeNode)
	}
	return d
}

// ownWords returns what a process said of its own end.
func (s scene) ownWords(who joblog.Who) []*joblog.Event {
	return lists.Filter(s.firstHand(joblog.CUDAFailed, joblog.Signalled, joblog.OutOfHostMemory),
		func(e *joblog.Event) bool { return e.Is(who) })
}

func (s scene) oomKills() {
	for _, e := range s.node.KernelLog.Of(kernlog.CgroupOOMKill, kernlog.OOMKill) {
		victim, who, found := s.victimOf(e)
		confidence := s.sureOfPID(victim)
		if !found {
			// In a container, a rank has another number than the kernel's log gives it.
			killed := lists.Filter(s.firstHand(joblog.Signalled), func(k *joblog.Event) bool {
				return k.Number == sigKill && s.mayHost(k.Who) && s.killedFirst(k)
			})
			if len(killed) == 0 || len(e.Processes) == 0 || !s.fits(e) {
				continue
			}
			victim, who, confidence = e.Processes[len(e.Processes)-1], killed[0].Who, probe.Likely
		}
		reason := "its node ran out of memory"
		if e.Kind == kernlog.CgroupOOMKill {
			reason = "its cgroup reached its memory limit"
		}
		who.Host = cmp.Or(who.Host, s.host)
		s.claim(s.join(hostcheck.OOMKill, confidence, who, "the job died because the kernel killed %v: %s.", who, reason).
			about(fmt.Sprint("pid ", victim.PID)).notef("%s", hostcheck.DescribeKill(victim)).cite(s.ownWords(who), nil).
			run(hostcheck.OOMFix(e.Kind == kernlog.CgroupOOMKill)...))
	}
}

// fits reports whether an event that names none of the job's processes may be of its time.
func (s scene) fits(e kernlog.Event) bool {
	when := s.timingOf(e.First, e.Last)
	return when == atFailure || when == untimed && e.Ended == ""
}

func (s scene) faultsOfGPUs() {
	for _, incident := range s.node.Incidents() {
		cause := incident.Cause
		if !cause.EndsPrograms() || cause.Meaning().Class == kernlog.Application {
			continue
		}
		if who, confidence, found := s.hitBy(incident); found {
			s.claim(s.blameXid(incident, confidence, who))
		} else if cause.Ended != "" {
			s.Report(gpucheck.XidFinding(s.node, s.node.Tree(), incident))
		}
	}
}

// hitBy finds the rank by its pid, else by its GPU, else by its own error. Where the log shows no rank's GPU, the node will do.
func (s scene) hitBy(incident kernlog.Incident) (who joblog.Who, confidence probe.Confidence, found bool) {
	cause := incident.Cause
	for _, e := range append([]kernlog.Event{cause}, incident.Echoes...) {
		if victim, who, found := s.victimOf(e); found && e.Device == cause.Device {
			return who, s.sureOfPID(victim), true
		}
	}
	complaints := lists.Filter(s.firstHand(joblog.CUDAFailed), func(e *joblog.Event) bool { return s.mayHost(e.Who) })
	// A GPU that broke at another time, and is broken still, explains a CUDA error. It does not explain a program's exception.
	timed, lasting := s.timingOf(cause.First, cause.Last) == atFailure, cause.Ended == "" && cause.Meaning().Class >= kernlog.NeedsReset
	if !s.fits(cause) && (!lasting || len(complaints) == 0) || len(complaints) == 0 && s.programFailed(joblog.Nobody) {
		return who, "", false
	}
	here := lists.Filter(s.Processes, func(p *joblog.Process) bool { return s.mayHost(p.Who) })
	users := lists.Filter(here, func(p *joblog.Process) bool { return p.GPU == string(cause.Device) })
	if complainer, found := lists.Find(users, func(p *joblog.Process) bool {
		return slices.ContainsFunc(complaints, func(e *joblog.Event) bool { return e.Is(p.Who) })
	}); found {
		return complainer.Who, sureIf(s.host != "" && (timed || cause.Ended == "")), true
	}
	// Nodes are built alike, so on a node with no name the address fits a rank of each. The one that is silent is the likeliest.
	if silent := lists.Filter(users, func(p *joblog.Process) bool { return s.spoke[identity(p.Who)] == nil }); len(silent) == 1 {
		users = silent
	}
	elsewhere := len(s.hosts) > 0 && s.host != "" && !slices.Contains(s.hosts, s.host) && s.Size > 0 && len(s.Processes) >= s.Size
	switch {
	case len(users) == 1:
		return users[0].Who, sureIf(timed && s.host != ""), true
	case elsewhere || len(users) == 0 && cause.Kind == kernlog.Xid &&
		slices.ContainsFunc(here, func(p *joblog.Process) bool { return p.GPU != "" }):
		return who, "", false
	case len(complaints) > 0:
		return common(complaints), probe.Likely, true
	}
	return onHost(s.host), probe.Likely, s.failed() && cause.Meaning().Class >= kernlog.NeedsReset
}

func sureIf(proven bool) probe.Confidence {
	if proven {
		return probe.Shown
	}
	return probe.Likely
}

// programFailed reports whether the job has an end of its own that no GPU explains, in any process but one.
func (s scene) programFailed(except joblog.Who) bool {
	own := s.firstHand(joblog.Exception, joblog.OutOfGPUMemory, joblog.OutOfHostMemory, joblog.NoInterface, joblog.DuplicateGPU,
		joblog.BadSetting, joblog.CannotLock, joblog.ShmFull,
		joblog.OtherTransport, joblog.OtherVersion, joblog.OtherSize, joblog.PortTaken)
	return slices.ContainsFunc(own, func(e *joblog.Event) bool { return !e.Is(except) && !e.WentOn })
}

// faultsOfPrograms takes an application's Xid only for a process of the job. When one rank dies, its peers may fault on its memory.
func (s scene) faultsOfPrograms() {
	for _, incident := range s.node.Incidents() {
		cause := incident.Cause
		if cause.Meaning().Class != kernlog.Application {
			continue
		}
		victim, who, found := s.victimOf(cause)
		confidence := s.sureOfPID(victim)
		if user, uses := lists.Find(s.Processes, func(p *joblog.Process) bool {
			return !found && p.GPU == string(cause.Device) && s.mayHost(p.Who) && slices.ContainsFunc(s.ownWords(p.Who), isCUDAError)
		}); uses && s.fits(cause) {
			who, found, confidence = user.Who, true, probe.Likely
		}
		// A rank that is aborted for a peer's failure gets an Xid as it goes.
		isEcho := s.spoke[identity(who)] != nil && !slices.ContainsFunc(s.ownWords(who), isCUDAError)
		if found && !isEcho && !s.programFailed(who) {
			s.claim(s.blameXid(incident, confidence, who).advise("%s", ofTheApplication))
		}
	}
}

func isCUDAError(e *joblog.Event) bool { return e.Kind == joblog.CUDAFailed }

func (s scene) blameXid(incident kernlog.Incident, confidence probe.Confidence, who joblog.Who) *draft {
	cause, tree := incident.Cause, s.node.Tree()
	known, device := gpucheck.XidFinding(s.node, tree, incident), "the GPU "+string(cause.Device)
	if cause.Kind == kernlog.SXid {
		device = "the NVSwitch " + string(cause.Device)
	}
	if who.Host = cmp.Or(who.Host, s.host); who.Rank != joblog.NoRank || who.PID != 0 {
		device += " of " + who.String()
	} else if who.Host != "" {
		device += " on " + who.Host
	}
	d := s.join(gpucheck.Xid, confidence, who, "the job failed because %s had %s: %s.", device, cause.Name(), cause.Meaning().Words).
		about(known.Subjects...).run(known.Fix...)
	d.Evidence = known.Evidence
	return d.cite(s.ownWords(who), nil)
}

func (s scene) faultsOfNICs() {
	ofPaths := s.pathFailures()
	failures := lists.Filter(slices.Concat(ofPaths, s.of(joblog.DeviceFatal)), func(e *joblog.Event) bool {
		return s.host == "" || e.Host == s.host || e.Peer == s.host
	})
	if len(failures) == 0 || len(ofPaths) > 0 && !s.mayHost(s.sharedEnd(ofPaths).who) {
		return
	}
	fabric := s.node.Fabric(nil)
	for _, e := range s.node.KernelLog.Of(kernlog.NICFirmware, kernlog.CableError, kernlog.Unplugged) {
		timed := s.timingOf(e.First, e.Last) == atFailure
		if fabric.Excludes(e.Device) || !s.fits(e) || e.Kind == kernlog.Unplugged && !timed && e.AtBoot() {
			continue
		}
		known := rdmacheck.NICEventFinding(fabric, e)
		rule, _ := lists.Find(check.Rules{rdmacheck.Firmware, rdmacheck.Cable}, func(r check.Rule) bool { return r.Name == known.Rule })
		d := s.join(rule, probe.Likely, onHost(s.host), "the job's connections failed at %s. %s", cmp.Or(s.host, "this node"),
			known.Summary).
			about(known.Subjects...).run(known.Fix...)
		d.Evidence = known.Evidence
		s.claim(d.cite(failures, nil))
	}
}

// driverOptions proves what a log of NVSHMEM's can only suggest.
func (s scene) driverOptions() {
	failures := lists.Filter(s.of(joblog.NoIBGDA), func(e *joblog.Event) bool { return s.mayHost(e.Who) })
	if options := s.node.Host.NVIDIAOptions; len(failures) > 0 && options.Known && !options.PeerMappingOverride {
		const summary = "the job died because NVSHMEM could not start IBGDA: the NVIDIA driver does not let a GPU map a NIC's doorbell."
		s.claim(s.join(gpucheck.IBGDA, probe.Shown, onHost(s.host), summary).cite(failures, nil).
			notef("RegistryDwords in /proc/driver/nvidia/params lacks PeerMappingOverride=1.").run(gpucheck.IBGDAFix()...))
	}
}

// alone names what `node` only remarks on, since whoever brings a kernel log with no job's asks what went wrong there.
func (s scene) alone() {
	adopt := func(f check.Finding, confidence probe.Confidence) {
		f.Severity, f.Host, s.joined = probe.Warn, s.node.Name, append(s.joined, joinedRule{s.node, f.Rule})
		s.adopt(f, claim{tier: degraded, confidence: confidence, next: []string{probeNode}, nextOn: s.host})
	}
	incidents := s.node.Incidents()
	grave := lists.Filter(incidents, func(i kernlog.Incident) bool { return i.Cause.Meaning().Class >= kernlog.NeedsReset })
	if len(grave) > 0 && !slices.ContainsFunc(grave, func(i kernlog.Incident) bool { return i.Cause.Ended == "" }) &&
		s.node.KernelLog.Age == 0 {
		for _, incident := range grave {
			adopt(gpucheck.XidFinding(s.node, s.node.Tree(), incident), probe.Likely)
		}
	}
	if kills := check.Run(&check.Facts{Node: s.node}, hostcheck.Events); s.node.KernelLog.Age == 0 {
		for _, f := range kills.Findings {
			adopt(f, probe.Likely)
		}
	}
}
