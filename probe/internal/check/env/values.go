package envcheck

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
)

// The rule about values that are well written, and still wrong.
var (
	BadValue = check.Define(check.Rule{
		Name:  "env.bad-value",
		Title: "a setting has a value that NCCL cannot use",
		Checks: "Fails on a network, algorithm or protocol that NCCL does not have. Warns on a number outside its range, " +
			"on an NCCL_IB_TIMEOUT of under 17 ms or of 32 and above, and on an address family that NCCL does not know.",
		Why: "An unknown name stops NCCL as it starts. The NIC keeps only the low bits of a number, so a retry count of 13 is 5, " +
			"and a timeout of 32 is 0, which means for ever.",
		Fix: "Remove the setting, or give it one of the values that the finding lists.",
	})
	_ = Job.Add(jobCheck{Order: 25, Rules: check.Rules{BadValue}, Run: judge.badValues})
)

// ranges holds the numbers that have limits. A field of a queue pair keeps only the bits that its limit has.
var ranges = []struct {
	name        string
	least, most int
	field       bool
}{
	{"NCCL_IB_RETRY_CNT", 0, 7, true},
	{"NCCL_IB_SL", -1, 15, true},
	{"NCCL_IB_QPS_PER_CONNECTION", 1, 128, false},
	{"NCCL_CROSS_NIC", 0, 2, false},
	{"NCCL_IB_ROCE_VERSION_NUM", 1, 2, false},
	{"NCCL_IB_PCI_RELAXED_ORDERING", 0, 2, false},
}

// strictNamesSince is when NCCL began to refuse a name in NCCL_ALGO or NCCL_PROTO that it does not know.
const strictNamesSince = 24

var (
	algorithms  = []string{"Ring", "Tree", "CollNet", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"}
	protocols   = []string{"Simple", "LL", "LL128"}
	collectives = []string{"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"}
	// notANetwork finds what people write for a network, and no plugin calls itself.
	notANetwork = regexp.MustCompile(`(?i)^(roce ?(v?[12])?|rdma|infiniband|(ib)?verbs|ipoib|tcp|sockets|ethernet|eth\d*|ib\d+|mlx.*|efa|` +
		`auto|default|true|false|\d+)$`)
)

func (j judge) badValues() {
	for _, r := range ranges {
		n := j.Int(r.name, r.least)
		if n >= r.least && n <= r.most {
			continue
		}
		effect := fmt.Sprintf("is outside its range of %d to %d.", max(r.least, 0), r.most)
		if r.field {
			effect = fmt.Sprintf("is above its limit of %d, and is cut to %d.", r.most, n&r.most)
		}
		j.badValue(probe.Warn, r.name, effect)
	}
	j.timeout()
	j.names("NCCL_ALGO", "algorithm", algorithms)
	j.names("NCCL_PROTO", "protocol", protocols)
	if name := "NCCL_NET"; notANetwork.MatchString(j.Text(name)) {
		j.badValue(probe.Fail, name, "names no network, so NCCL stops as it starts.",
			"Its own are IB, which serves RoCE too, and Socket. Any other is a plugin's name.")
	}
	for _, name := range []string{"NCCL_SOCKET_FAMILY", gidFamily} {
		if !slices.Contains([]string{"", "AF_INET", "AF_INET6"}, strings.Trim(j.Text(name), stray)) {
			j.badValue(probe.Warn, name, "is ignored.", "The families are AF_INET and AF_INET6.")
		}
	}
}

func (j judge) badValue(severity probe.Severity, name, effect string, evidence ...string) {
	j.report(j.blame(BadValue, severity, name, effect).WithEvidence(evidence...), "value", j.Get(name))
}

func (j judge) timeout() {
	const name, shortest, field, unit = "NCCL_IB_TIMEOUT", 12, 31, 4096 * time.Nanosecond
	const scale = "It is an exponent of 5 bits: the wait is 4.096 µs times 2 to that power. 20, the default, is 4.3 s."
	n := j.Int(name, shortest)
	switch kept := n & field; {
	case n == 0:
		j.badValue(probe.Info, name, "waits for ever for a lost packet, so a dead path hangs the job with no error.")
	case kept == 0:
		j.badValue(probe.Warn, name, "is cut to 0, which waits for ever for a lost packet.", scale)
	case kept != n:
		j.badValue(probe.Warn, name, fmt.Sprintf("is cut to %d, a wait of %s.", kept, inRoundFigures(unit<<kept)), scale)
	case n < shortest:
		j.badValue(probe.Warn, name, "means "+inRoundFigures(unit<<n)+", so a moment's congestion ends the job with status 12.", scale)
	}
}

func inRoundFigures(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return fmt.Sprintf("%d µs", d.Microseconds())
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return prose.Figure(d.Seconds()) + " s"
}

// stray is what env.misread reports around a value.
const stray = " \t\r\"'\u00a0"

// names judges a list of the form "[collective:][^]name,name;...".
func (j judge) names(variable, noun string, valid []string) {
	if problem, _ := misreading(j.Get(variable)); problem != "" {
		return
	}
	var unknown []string
	has := func(list []string, word string) bool {
		return slices.ContainsFunc(list, func(name string) bool { return strings.EqualFold(name, word) })
	}
	text, anyValid := j.Text(variable), false
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(",;:^", r) }) {
		if has(valid, word) {
			anyValid = true
		} else if !strings.Contains(text, word+":") || !has(collectives, word) {
			unknown = append(unknown, word)
		}
	}
	if len(unknown) == 0 {
		return
	}
	severity, effect := probe.Warn, fmt.Sprintf("names no %s with %s, which NCCL ignores.", noun, prose.List(unknown))
	if j.Version.Minor >= strictNamesSince || !anyValid && !strings.HasPrefix(text, "^") {
		severity, effect = probe.Fail, fmt.Sprintf("names no %s with %s, so NCCL stops.", noun, prose.List(unknown))
	}
	j.badValue(severity, variable, effect, fmt.Sprintf("The %ss are %s.", noun, prose.List(valid)))
}
