//go:build release

package release_test

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/test/harness"
)

// checkManPages holds each page, as man shows it, against the command's help.
func checkManPages(t *testing.T, prefix string) {
	commands := harness.ListedCommands(shell(t, prefix, "bin/fabricprobe --help"))
	if len(commands) < 10 {
		t.Fatalf("help lists only %q", commands)
	}
	for _, name := range commands {
		if name == "completion" {
			continue
		}
		// Lines this long are neither broken nor hyphenated.
		page := shell(t, prefix, `zcat share/man/man1/fabricprobe-$1.1.gz | groff -man -Kutf8 -Tutf8 -rLL=2000n -P-cbou 2>&1`, name)
		page = strings.NewReplacer("’", "'", "‘", "`", "‐", "-", "−", "-", "ˆ", "^", "˜", "~", "`", "").Replace(page)
		shown := map[string]bool{}
		for word := range strings.FieldsSeq(page) {
			shown[word] = true
		}
		help := strings.ReplaceAll(shell(t, prefix, "bin/fabricprobe $1 --help", name), "`", "")
		for word := range strings.FieldsSeq(help) {
			if !shown[word] && !strings.HasSuffix(word, ":") && word != "[flags]" && word != "Report" {
				t.Errorf("the man page of %s lacks the %q of its help", name, word)
			}
		}
	}
}

func checkCompletion(t *testing.T, prefix string) {
	for typed, want := range map[string]string{
		"fabricprobe tr":                       "traffic",
		"fabricprobe pair --all-s":             "--all-sizes",
		"fabricprobe node --format prom":       "prometheus",
		"fabricprobe node --ignore pcie.acs-r": "pcie.acs-redirect",
	} {
		got := shell(t, prefix, `set +e; PATH=$PWD/bin:$PATH
			. /usr/share/bash-completion/bash_completion; . share/bash-completion/completions/fabricprobe
			COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			__start_fabricprobe 2>/dev/null; echo -n "${COMPREPLY[@]}"`, typed)
		if got != want {
			t.Errorf("bash completes %q with %q, want %q", typed, got, want)
		}
	}
	shell(t, prefix, "grep -q '^#compdef fabricprobe' share/zsh/site-functions/_fabricprobe; "+
		"grep -q '^complete -c fabricprobe' share/fish/vendor_completions.d/fabricprobe.fish")
}

func checkNotices(t *testing.T, prefix string) {
	notices, err := os.ReadFile(filepath.Join(prefix, "share/doc/fabricprobe/THIRD-PARTY-NOTICES"))
	if err != nil {
		t.Fatal(err)
	}
	build, err := buildinfo.ReadFile(filepath.Join(prefix, "bin/fabricprobe"))
	if err != nil {
		t.Fatal(err)
	}
	wanted := []string{"NVIDIA MAKES NO REPRESENTATION", "U.S. Government End Users", "Topspin Communications",
		"Libbpf Authors", "The Go Authors"}
	for _, module := range build.Deps {
		wanted = append(wanted, "\n"+module.Path+" "+module.Version+"\n")
	}
	for _, want := range wanted {
		if !strings.Contains(string(notices), want) {
			t.Errorf("the notices lack %q", want)
		}
	}
}
