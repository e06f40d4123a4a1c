package logs

import (
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/probe/internal/facts/envnames"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/read/launch"
)

const maxLaunches = 64

var (
	// A launch goes on over continued lines, and over those that start with an option.
	launchLine = pattern.New(`(?:\b[A-Z]\w+=\S+\s+(?:\\\s+)?)*(?:docker run|(?:[\w./$~{}-]*/)?(?:mpirun|mpiexec(?:\.hydra)?|srun|` +
		`torchrun|deepspeed))` +
		`(?: +\\?\s*-)(?:\\[ \t]*\n|\n[ \t>]*--?[a-zA-Z]|[^\n\x60])*`)
	exported = pattern.New(`\bexport +(?:NCCL|UCX|OMP|OMPI)_\w+=(?:"[^"\n]*"|[^\s\x60;]*)`)
	script   = pattern.New(`(?s)(?:#!/\S*(?: +|/)(?:ba|z)?sh|#SBATCH )[^\x60]*`)
	// afterLaunch finds the output that follows a launch line which has lost its line break.
	afterLaunch = pattern.New(` #+ |\S+:\d+:\d+ \[\d+\] |NCCL version|\S*<stdout>:`)
	hostOption  = pattern.New(`\s(?:-H|--?hosts?|-w|--nodelist)[ =]+([\w.:,-]+)`)
)

func (t *table) readLaunches() {
	if !t.has("mpirun ", "mpiexec", "srun ", "torchrun ", "deepspeed ", "docker run", "export NCCL_", "export UCX_") {
		return
	}
	// The expressions are slow, and scripts and launch lines stand near the start.
	const searched = 512 << 10
	text := t.text[:min(len(t.text), searched)]
	for _, whole := range script.All(text) {
		if t.addLaunch(whole.Start, whole.Groups[0]) {
			text = text[:whole.Start] + strings.Repeat(" ", whole.End-whole.Start) + text[whole.End:]
		}
	}
	exports, lines := exported.All(text), launchLines(text)
	exportsBefore := func(offset int) (joined string) {
		for _, export := range exports {
			if export.Start < offset {
				joined += export.Groups[0] + "\n"
			}
		}
		return joined
	}
	for _, m := range lines {
		line := m.Groups[0]
		// Prose that follows on the same line may leave a quote or a bracket open.
		_ = t.addLaunch(m.Start, exportsBefore(m.Start)+line) ||
			t.addLaunch(m.Start, exportsBefore(m.Start)+strings.NewReplacer(`'`, "", `"`, "", "(", " ", ")", " ").Replace(line))
	}
	if len(lines) == 0 && len(exports) > 0 {
		t.addLaunch(exports[0].Start, exportsBefore(len(text)))
	}
}

// launchLines goes on after the output that ends a launch line, since the next may stand on the same line.
func launchLines(text string) (lines []pattern.Match) {
	for from := 0; len(lines) < maxLaunches; {
		at := launchLine().FindStringIndex(text[from:])
		if at == nil {
			break
		}
		start, line := from+at[0], text[from+at[0]:from+at[1]]
		if end := afterLaunch().FindStringIndex(line); end != nil {
			line = line[:max(end[0], 1)]
		}
		from = start + len(line)
		lines = append(lines, pattern.Match{Start: start, End: from, Groups: []string{line}})
	}
	return lines
}

func (t *table) addLaunch(offset int, text string) bool {
	job, err := launch.Parse(text, nil, nil)
	job.Options = jobenv.Options{Launch: text, Elsewhere: true}
	if err != nil || job.IsVague() || len(t.Launches) >= maxLaunches {
		return false
	}
	for name, setting := range job.Vars {
		setting.Value = envnames.Redact(name, setting.Value)
		job.Vars[name] = setting
	}
	for i, setting := range job.Lost {
		job.Lost[i].Value = envnames.Redact(setting.Name, setting.Value)
	}
	job.Options.Launch = job.Outline()
	found := joblog.Launch{Place: t.placeOf(offset), Job: job}
	for host := range strings.SplitSeq(hostOption.First(text)[1], ",") {
		if host, _, _ = strings.Cut(host, ":"); isHostName(host) {
			found.Hosts = lists.AddNew(found.Hosts, strings.Clone(host))
		}
	}
	t.Launches = append(t.Launches, found)
	t.Note(t.source, "launch line")
	return true
}
