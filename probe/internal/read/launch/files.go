package launch

import (
	"errors"
	"path"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"fabricprobe/internal/lists"
)

const maxSourceDepth = 8

// toolSetup finds the files that only put a tool on the path.
var toolSetup = regexp.MustCompile(`(^|/)(activate(\.\w+)?|conda\.sh|mamba\.sh|modules\.sh|lmod\.sh|init/(ba|z)?sh)$`)

// read returns the text of a file that sets variables, or records why there is none.
func (s *shell) read(name string) (text string, ok bool) {
	shown := strings.ReplaceAll(name, unknownMark, "")
	err := errors.New(shown + ": only a real run could find it")
	if s.open != nil && shown == name && (!s.moved || path.IsAbs(name)) && s.depth < maxSourceDepth {
		text, err = s.open(name)
	}
	if err != nil {
		s.unread = lists.AddNew(s.unread, err.Error())
		return "", false
	}
	s.countExpanded(len(text) + maxExpanded/256)
	return undoPasteDamage(text), s.err == nil
}

// source follows a file as if its lines stood in the text.
func (s *shell) source(name string) {
	if toolSetup.MatchString(name) {
		return
	}
	text, ok := s.read(name)
	if !ok {
		return
	}
	file, err := parse(text)
	if err != nil {
		s.unread = lists.AddNew(s.unread, name+": "+err.Error())
		return
	}
	s.depth++
	syntax.Walk(file, s.visit)
	s.depth--
}

// envFile takes the lines of a container's --env-file.
func (c *command) envFile(name string) {
	text, _ := c.shell.read(name)
	for line := range strings.Lines(text) {
		c.setting(strings.TrimSpace(line))
	}
}
