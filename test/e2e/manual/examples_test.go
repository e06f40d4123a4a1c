//go:build lab

package manual_test

import (
	"regexp"
	"strings"
	"testing"
)

var (
	headingOrExample = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^```(\\w*)\n(.*?)^```$")
	commandAndOutput = regexp.MustCompile(`(?s)^((?:[^\n]*\\\n)*[^\n]*)\n(.*)`)
)

// TestExamples runs each command of a console block, and compares what it prints. With -v it shows the whole output.
func TestExamples(t *testing.T) {
	unused, heading := len(scenes), ""
	for _, match := range headingOrExample.FindAllStringSubmatch(readPage(t, "docs/symptoms.md"), -1) {
		if match[1] != "" {
			heading = match[1]
		}
		if match[2] == "console" {
			unused--
			t.Run(heading, func(t *testing.T) { runExample(t, scenes[heading], match[3]) })
		}
	}
	if unused != 0 {
		t.Errorf("there are %d more scenes than examples", unused)
	}
}

func runExample(t *testing.T, build func(*scene), example string) {
	if build == nil {
		t.Fatal("this heading has no scene")
	}
	s := &scene{t: t, dir: t.TempDir()}
	build(s)
	for _, step := range strings.Split("\n"+example, "\n$ ")[1:] {
		parts := commandAndOutput.FindStringSubmatch(step + "\n")
		printed := s.run(parts[1]).Stdout
		t.Logf("$ %s\n%s", parts[1], printed)
		if missing := firstMissing(parts[2], printed, s.timed); missing != "" {
			t.Errorf("the manual shows what was not printed:\n%s", missing)
		}
	}
}
