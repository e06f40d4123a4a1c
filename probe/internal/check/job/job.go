// Package jobcheck finds the one cause of a job's failure among all that its ranks said.
//
// Each check makes claims. The claim of the first tier is the cause, and those that would follow from it are dropped.
package jobcheck

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/joblog"
)

// Job holds the checks of a job's logs.
var Job = &check.Group[*view]{Needs: []check.Need{check.Given(func(f *check.Facts) bool { return f.Log != nil })}, View: newView}

type jobCheck = check.Check[*view]

// tier says how early in a chain of failures a kind of cause stands.
type tier int

// The tiers, from first to last.
const (
	// joined is a node's own evidence for what a rank suffered.
	joined tier = iota
	// observed is what a running job is seen to be held up by, whatever its output says.
	observed
	knownBug
	scheduler
	// setUp is a library's own account of why it could not start.
	setUp
	ownError
	diedInSilence
	path
	mismatch
	// outlived is a rank's error after which the log shows more work, which may only have been flushed late.
	outlived
	absent
	unreached
	hardware
	slow
	// degraded is a fault that a job lives with.
	degraded
	ended
	// ofLiveNode is what is wrong with a node that nobody asked about, where nothing ties that to the job.
	ofLiveNode
	suspected
	stalled
)

// claim is what makes a finding a candidate for the cause.
type claim struct {
	tier       tier
	confidence probe.Confidence
	// who is to blame, as far as one rank or host is. first is the earliest event that shows it.
	who   joblog.Who
	first *joblog.Event
	// next would settle it, if run on the host nextOn.
	next   []string
	nextOn string
}

// draft is a finding that is being written.
type draft struct {
	check.Finding
	claim
}

func propose(rule check.Rule, t tier, confidence probe.Confidence, who joblog.Who, format string, args ...any) *draft {
	d := &draft{rule.Finding(probe.Fail, fmt.Sprintf(format, args...)), claim{tier: t, confidence: confidence, who: who}}
	if d.Summary, d.Host = capital(d.Summary), who.Host; who.Rank != joblog.NoRank {
		d.Subjects = []string{fmt.Sprint("rank ", who.Rank)}
	}
	return d
}

// capital leaves a sentence that starts with a name alone.
func capital(text string) string {
	if first, _, _ := strings.Cut(text, " "); slices.Contains([]string{"a", "all", "rank", "ranks", "the"}, first) {
		return strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}

func onHost(host string) joblog.Who { return joblog.Who{Host: host, Rank: joblog.NoRank} }

func (d *draft) severity(s probe.Severity) *draft {
	d.Severity = s
	return d
}

func (d *draft) about(subjects ...string) *draft {
	d.Subjects = lists.AddNew(d.Subjects, slices.DeleteFunc(subjects, func(s string) bool { return s == "" })...)
	return d
}

func (d *draft) notef(format string, args ...any) *draft {
	d.Evidence = lists.AddNew(d.Evidence, fmt.Sprintf(format, args...))
	return d
}

// citedEvents bounds a finding's quotations, so that thousands of ranks fit a screen.
const citedEvents = 3

// cite quotes the first events, with their times and places. words is nil for an event's own text.
func (d *draft) cite(events []*joblog.Event, words func(*joblog.Event) string) *draft {
	if words == nil {
		words = quote
	}
	distinct := lists.GroupBy(events, words)
	for _, same := range distinct[:min(len(distinct), citedEvents)] {
		e := same[0]
		d.first = cmp.Or(d.first, e)
		d.notef("%s", strings.TrimSuffix(fmt.Sprintf("%s (%v)", strings.TrimSpace(e.Time()+"  "+words(e)), e.Place), " ()"))
	}
	if more := len(distinct) - citedEvents; more > 0 {
		d.notef("And %d more.", more)
	}
	return d
}

func quote(e *joblog.Event) string {
	const longest = 150
	text := e.Text
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "..."
	}
	if e.Rank == joblog.NoRank && e.Host == "" {
		return text
	}
	return strings.TrimPrefix(e.Who.String(), "a rank on ") + ": " + text
}

func (d *draft) advise(format string, args ...any) *draft {
	return d.run(prose.Advice(format, args...))
}

func (d *draft) run(commands ...string) *draft {
	d.Fix = append(d.Fix, commands...)
	return d
}

// settle names the commands that would make the claim certain, and the host to run them on.
func (d *draft) settle(host string, commands ...string) *draft {
	d.nextOn, d.next = host, append(d.next, commands...)
	return d
}

// stillRunning words a cause for a job that has not ended.
var stillRunning = strings.NewReplacer("The job died ", "The job hangs ", "The job hung ", "The job hangs ", "The job failed ",
	"The job hangs ")

func (v *view) claim(d *draft) {
	if v.seen != nil {
		d.Summary = stillRunning.Replace(d.Summary)
	}
	d.Detail = &d.claim
	v.Report(d.Finding)
}

// Verdict is the cause, if there is one, with what else was found.
type Verdict struct {
	*check.Result
	Cause  *probe.Cause
	Next   []string
	NextOn string
	// First is the event that shows the cause first.
	First *joblog.Event
}

// othersShown bounds the findings beside the cause.
const othersShown = 3

// Judge finds the cause. Its finding comes first.
func Judge(known *check.Facts) Verdict {
	result, v := Job.Judge(check.Selection{}, known)
	claimOf := func(f check.Finding) *claim {
		c, _ := f.Detail.(*claim)
		return c
	}
	claims := lists.Filter(result.Findings, func(f check.Finding) bool { return claimOf(f) != nil })
	remarks := lists.Filter(result.Findings, func(f check.Finding) bool { return claimOf(f) == nil })
	slices.SortStableFunc(claims, func(a, b check.Finding) int { return int(claimOf(a).tier - claimOf(b).tier) })
	verdict := Verdict{Result: result}
	if result.Findings = remarks; len(claims) == 0 {
		verdict.Next = v.withoutCause()
		return verdict
	}
	cause, c := v.withEchoes(claims[0], claimOf(claims[0])), claimOf(claims[0])
	if v.failed() {
		cause.Severity = probe.Fail
	}
	others := lists.Filter(claims[1:], func(f check.Finding) bool {
		return standsBeside(claimOf(f), c) && f.Summary != cause.Summary && (f.Rule != cause.Rule || claimOf(f).tier == c.tier)
	})
	for i := range others {
		// None may stand before the cause in a report.
		if cause.Severity == probe.Info {
			others[i].Severity = probe.Info
		} else if others[i].Severity == probe.Fail {
			others[i].Severity = probe.Warn
		}
	}
	if extra := len(others) - othersShown; extra > 0 {
		v.Notef("%s left out. `fabricprobe node --from` and `env` list all that a node's facts show.", prose.Count(extra, "lesser finding"))
	}
	result.Findings = slices.Concat([]check.Finding{cause}, others[:min(len(others), othersShown)], remarks)
	verdict.Cause = &probe.Cause{Rule: cause.Rule, Confidence: c.confidence, Host: c.who.Host, Subjects: cause.Subjects,
		Summary: cause.Summary}
	if c.who.Rank != joblog.NoRank {
		verdict.Cause.Rank = &c.who.Rank
	}
	if cause.Severity == probe.Info {
		reason := "the input shows how the job is set up, and not what became of it"
		if v.seen != nil {
			reason = "a job that waits for a rank elsewhere may be waiting for a long step"
		}
		v.Skip(Stalled, reason)
	}
	verdict.Next, verdict.NextOn, verdict.First = c.next, c.nextOn, c.first
	if len(c.next) == 0 && c.confidence != probe.Shown {
		verdict.Next, verdict.NextOn = []string{probeNode}, c.who.Host
	}
	return verdict
}

// standsBeside reports whether a claim is a fault of its own, and no echo of the cause.
func standsBeside(other, cause *claim) bool {
	return other.tier == hardware || other.tier == degraded || other.tier == ofLiveNode || other.tier == suspected && cause.tier >= slow
}

func (v *view) withEchoes(f check.Finding, c *claim) check.Finding {
	echoing := map[joblog.Who]bool{}
	for _, e := range v.faults {
		if v.seen == nil && e.Kind.IsEcho() && (e.Rank != joblog.NoRank || e.PID != 0) && !e.Is(c.who) {
			echoing[identity(e.Who)] = true
		}
	}
	if len(echoing) == 0 || c.tier >= hardware {
		return f
	}
	noun := "rank"
	if c.who.Rank != joblog.NoRank {
		noun = "other rank"
	}
	return f.WithEvidence("The errors and timeouts of " + prose.Count(len(echoing), noun) + " follow from this.")
}
