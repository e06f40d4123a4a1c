package formats_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe/rules"
	"fabricprobe/test/harness"
)

// keptNames lists what users and their scripts may rely on. It only grows.
const keptNames = "testdata/names.txt"

func TestNoNameIsLost(t *testing.T) {
	t.Parallel()
	today := slices.Concat(commandNames(t), fieldNames(t, "report"), fieldNames(t, "snapshot"), metricNames(t), goNames(t))
	for _, rule := range rules.All() {
		today = append(today, "rule "+rule.Name)
	}
	kept := strings.FieldsFunc(read(t, keptNames), func(r rune) bool { return r == '\n' })
	for _, name := range kept {
		if !slices.Contains(today, name) {
			t.Errorf("%q is gone, and a release has promised it", name)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(kept, today))))
	if *addSamples {
		must(t, os.WriteFile(keptNames, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	} else if added := slices.DeleteFunc(all, func(name string) bool { return slices.Contains(kept, name) }); len(added) > 0 {
		t.Errorf("%q are new. Name them for good, then run go test -add-samples here", added)
	}
}

// commandNames has each command and each flag. bind-tracer is hidden, but sudoers files name it.
func commandNames(t *testing.T) (names []string) {
	t.Helper()
	flag := regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[a-z0-9-]+)`)
	for _, command := range append(harness.ListedCommands(harness.Run(t, "--help").Stdout), "bind-tracer") {
		help := harness.Run(t, command, "--help")
		want(t, help, 0, "fabricprobe "+command)
		names = append(names, "command "+command)
		for _, match := range flag.FindAllStringSubmatch(help.Stdout, -1) {
			if names = append(names, fmt.Sprint("flag ", command, " ", match[2])); match[1] != "" {
				names = append(names, fmt.Sprint("flag ", command, " ", match[2], " ", match[1]))
			}
		}
	}
	return names
}

type schema struct {
	Defs                 map[string]*schema `json:"$defs"`
	Ref                  string             `json:"$ref"`
	Type                 string
	Properties           map[string]*schema
	Items                *schema
	AdditionalProperties *schema
	AnyOf                []*schema
}

// fieldNames has the place and the type of each value that docs/KIND.schema.json allows.
func fieldNames(t *testing.T, kind string) (names []string) {
	t.Helper()
	var root schema
	must(t, json.Unmarshal([]byte(read(t, filepath.Join(harness.Root(t), "docs", kind+".schema.json"))), &root))
	var walk func(place string, s *schema)
	walk = func(place string, s *schema) {
		switch {
		case s.Ref != "":
			walk(place, root.Defs[path.Base(s.Ref)])
		case s.AnyOf != nil:
			for _, choice := range s.AnyOf {
				walk(place, choice)
			}
		case s.Items != nil:
			walk(place+"[]", s.Items)
		case s.AdditionalProperties != nil:
			walk(place+".*", s.AdditionalProperties)
		case s.Properties != nil:
			for name, property := range s.Properties {
				walk(place+"."+name, property)
			}
		case s.Type != "null":
			names = append(names, strings.TrimSpace(kind+" "+place+" "+s.Type))
		}
	}
	walk("", &root)
	return names
}

// metricNames has each metric of the samples, with its labels.
func metricNames(t *testing.T) (names []string) {
	t.Helper()
	value := regexp.MustCompile(`="(\\.|[^"\\])*"| \S+\n`)
	for command := range producers {
		for line := range strings.Lines(run(t, nil, "report", "--format", "prometheus", sample(command)).Stdout) {
			if !strings.HasPrefix(line, "#") {
				names = append(names, "metric "+value.ReplaceAllString(line, ""))
			}
		}
	}
	return names
}
